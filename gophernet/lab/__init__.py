"""The lab in the browser: `server` hands out `pages/`, and answers their requests with the functions in `views/`."""
