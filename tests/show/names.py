from xml.etree import ElementTree

AWKWARD = ['<b>"a"|{x}\\', "$x$", "</script>", "&amp; &#65; \\N \\n", "_it's"]


def texts(svg):
    """Each piece of text in an SVG picture."""
    return ["".join(x.itertext()) for x in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]
