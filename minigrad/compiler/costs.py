"""The compiler's tuning thresholds and cost estimates.

They affect speed, memory, the largest program and the order of a sum's terms, and nothing else. The purity check keeps
its own limit, and a formula keeps its simple ratios, such as a store costing two loads.

Costs are in processor cycles. docs/compiler.md lists the rules that apply only to some programs, with what each gains.
"""

# Limits on what is compiled
MAX_OPS = 20_000  # in one graph; compiling this many takes about ten seconds
MAX_DEPTH, MAX_STORES = 24, 24  # of one expression and of one kernel, so that each stays quick to compile
MAX_VIEW_DEPTH = 4 * MAX_DEPTH  # the same for ops that are normally never stored, such as views
MAX_EPILOGUE = 150  # expressions; joined stores nest, and the code writer recurses through them
MAX_TRACES, MAX_PROGRAMS = 16, 128  # kept in memory: traces of one function, and programs in all
FREE_TRACES, LONGEST_WAIT = 4, 512  # consecutive retraces before `jit` backs off, and its longest back-off in calls
CACHE_BYTES = 64 << 20  # on disk: a few hundred large programs, or thousands of small ones
CACHE_TRIMS = 16  # on average, for each CACHE_BYTES written: listing a full cache takes longer than a small compile
MAX_REPEATED = 6  # plain ops that are done again by each user of a large array, to spare storing it
SMALL_OVERLAP = 3  # windows that hold each element at most this often count as a few more users
FOLD_CYCLES = 3_000  # less constant work than this is quicker to repeat than to keep track of
NARROW_FRACTION = 0.5  # of an axis, at most, for the rest to be left out; a small crop would only spoil round sizes
FREE_FOLDS, RUNS_PER_FOLD = 16, 8  # changes in quick succession that end folding; runs that make up for one
MINOR_FRACTION = 0.03  # the smallest kernels, up to this fraction of a step, get short code in place of fast code
MINOR_CYCLES = 1_000_000  # but none that is longer than this

# Memory, for a modest processor
LINE = 64  # bytes in a cache line, and in the widest vector
L1_BYTES = 32 << 10
HUGE_PAGE_BYTES = 2 << 20  # on Linux; such pages are quicker both to touch first and to look up
CACHE_WAY_BYTES = 1 << 10  # rows that are a multiple of this apart would crowd a few cache sets
LARGE_ARRAY_BYTES = 2 * L1_BYTES  # a larger array is not in the L1 cache, so it is worth packing or prefetching
LARGE_WEIGHT_BYTES = 4 * L1_BYTES  # beyond this, a weight is better kept in parts, one in each core's cache
PACK_BYTES = 256 << 10  # a packed copy must stay in about half of a small L2 cache
BFLOAT16_PACK_BYTES = 512 << 10  # each task rounds the other factor again, and such processors have a larger cache
PANEL_BYTES, PACK_VECTORS = 4 * PACK_BYTES, 4  # the largest panel; rows of at most so many vectors need no packing
L1_DOT_BYTES, L1_TILE_BYTES = L1_BYTES // 2, L1_BYTES // 4  # operands that stay in L1: of dot products, of one tile
STREAMED_BYTES = 1 << 20  # a larger frozen weight is not in the L2 cache, so only its size matters to a single row
SHARED_BYTES = 2 << 20  # a larger array is in no core's own cache, so it may reuse any dead memory, and is prefetched
PADDED_FRACTION = 0.5  # of its padded copy that a result must fill, to be stored only there
PACK_REUSE = 32  # uses of each element that pay for packing a factor which could be read where it is
REPACK_REUSE = 512  # with this many uses, packing it again for each smaller task costs next to nothing
BFLOAT16_REUSE, BFLOAT16_TERMS = 32, 32  # the uses of each factor's elements, and a sum's terms, that repay rounding
WIDENED_REUSE = 2  # with more uses of each weight, arithmetic is the limit, and widening bfloat16 only adds to it
BFLOAT16_ODD = 7  # the least odd length of a loop that is paired, since its last pair is half empty
BORROWED_BYTES = 16 << 10  # copying a larger argument costs more than reading it in place, without padding
PREFETCH_BYTES, PREFETCH_REUSE = 16 << 10, 64  # how far ahead a packed weight is fetched; more uses hide the wait
PREFETCH_ITERATIONS = 4  # of a sum, at least, between two rows' prefetches; fewer would stall it
STACKED_BYTES = 64 << 20  # the most memory that one value of a loop may take by being kept for every step
HOISTED_BYTES, STEP_ROWS = 4 << 20, 64  # a larger product moves into the loop that reads it, if a step has so many rows

# Sums
LONG_SUM = 1024  # terms; a longer sum is taken in parts, which stay in cache, run in parallel and round less
SHORTEST_PART, LONGEST_PART = 512, 1 << 15  # shorter is mostly overhead; longer, and a float32 total drifts visibly
PARTS_CAP, ROOT_PER_PART, RECUT = 16, 8, 16  # up to max(16, √terms / 8) parts; overlong ones become 1/16 of the longest
SUBTOTALS = 2  # operands' elements for each subtotal, at least, since a subtotal is both stored and loaded
SHORTEST_ROW = 32  # terms from each row of a batch that pay for a subtotal of its own
SPARSE = 4  # a scatter is sparse if its table has this many rows for each index, and they are at least this long

# Winograd convolution
WINOGRAD_SIDES = (4, 6)  # of an input tile; larger ones round too badly
WINOGRAD_CHANNELS = 16  # in and out, at least, to fill a vector
WINOGRAD_PIXEL, WINOGRAD_FILTER = 14, 40  # multiply-adds that take as long as one transformed element of each kind
WINOGRAD_SUBTOTALS = 4  # an image's transformed elements for each subtotal of its own, in a filter's gradient
WINOGRAD_BLOCK = 64  # terms in a subtotal, so that the rounding error does not grow with the channels
WINOGRAD_RANGE = 1024  # a tile's magnitude over a window's, beyond which that window's sum is formed directly
WINOGRAD_GAIN = 1.25  # the least that pays for longer compiling and more rounding

# One vector's worth of work
LOAD_CYCLES, PLAIN_CYCLES, DIVIDE_CYCLES, SERIES_CYCLES = 0.5, 0.4, 4, 14
MULTIPLY_ADD_CYCLES = 0.5  # there are two units
MERGE_CYCLES, ACROSS_CYCLES = 0.3, 5  # to add a term to a total, and to add up a total's lanes
DOT_CYCLES = (0.95, 0.65)  # a multiply-add that loads both factors: from an outer cache, and from the L1 cache
ROUNDING_CYCLES = 8  # to load two vectors from an outer cache, and store them as bfloat16 pairs
LANE_CYCLES = 1.5  # to move one lane by itself
TRANSPOSE_CYCLES = 0.3  # for each lane, when whole vectors are transposed
BORROWED_CYCLES = 2  # extra for a load from an argument, which is in no cache yet
INTERLEAVED_CYCLES = 12  # extra if two cores split each row of a large weight, and so contend for cache lines
OTHER_AXIS = (1.3, 1.04)  # later kernels likely want the last axis, so leave it only for this gain; less, after a sum
SLIDING = 2  # the gain needed for lanes along a sliding window, which leave a poor layout for pooling
ACROSS_ROWS = 2  # the gain needed for lanes across a batch of images, since every later layer pays for that layout

# Unrolling
BUSY_ACCUMULATORS = 8  # independent sums that it takes to hide the latency of two multiply-add units
INTERLEAVED = 6  # vectors whose series run side by side; more would run out of registers
SERIES_LENGTH = 25  # instructions in exp, tanh and their like
UNROLLED_EPILOGUE = 150  # instructions; longer code compiles slowly for no gain
UNROLLED_LOOP, UNROLLED_SUM = (48, 32), (64, 16)  # likewise; the second of each is for the smallest kernels
TILE_CYCLES, OPERAND_CYCLES, L2_CYCLES = 20, 0.1, 0.15  # to start a tile; extra for each load, and for one from L2
MAX_UNROLL, MAX_COPIES, TERMS_PER_COPY = 8, 4, 4  # vectors in a loop body; copies of an accumulator; terms for each
MINOR_REGISTERS, TILE_LOOPS = 8, 5  # registers for a minor kernel's tile; innermost loops that a tile may span
LATENCY_CYCLES, LOOPS_PER_VARIANT = 2, 1.5  # a tile's least cost per term; tiling this far out costs as a variant
VARIANT_PENALTY = 0.015  # a tile that does not divide its loops needs more code, so it must be this much quicker

# Parallelism
CALL_CYCLES = 20  # to enter and leave a step or a kernel
MAX_THREADS = 16  # small networks gain nothing from more
PARALLEL_CYCLES = 9_000  # below this, handing work to another core costs more than it saves
DISPATCH_CYCLES = PARALLEL_CYCLES / 2
TASK_CYCLES = 400_000  # longer tasks are cut up, so that other cores can steal work from a slow one
BYTES_PER_CYCLE = 6  # from another core's cache, or from memory
REMOTE_FRACTION = 0.5  # of an array that lies in other cores' caches
OVERRUN_BYTES = 256  # how far a core's prefetcher runs past the end of its part of a row
TASKS_EACH = 8  # for a core, at most; in a chain, more tasks keep less in the cache at once, but pack more often
FEWEST_ROWS = 7  # a chain needs more rows than this, or each core's tiles would be too low
ROW_UNITS, DEEP_UNITS = (16, 8, 4), (4, 2, 1)  # rows go to cores in these multiples; deep rows are whole images
DEEP_UNITS_EACH = 16  # at least, for a chain of images, so that one unit's arrays fit in the L2 cache
HEAVY_CHAIN = 200 * DISPATCH_CYCLES  # beyond this, a balanced load is worth a few more dispatches
UNEVEN = 1.1  # the load imbalance, busiest core over mean, from which work is cut more finely
LOOK_AHEAD = 32  # a chain ends after this many kernels in a row fail to join it, which keeps the search linear
CUTOFFS = (0, 40_000, 200_000)  # candidate sizes of the smallest parallel kernel; a larger one always gains
YIELD_SPINS, IDLE_SPINS = 4096, 10_000  # spins before a thread yields, and before it sleeps; both are expensive

# The cutoff tuner; times are in seconds
WAKING, WARM_UP = 0.008, 0.0003  # a worker may wait a tick for its core, and data takes a few steps to change caches
TRIAL, WATCH, LONGEST = 0.002, 0.02, 0.5  # one trial, one check on the winner, and the longest wait for new trials
TRIAL_FRACTION, SLOWDOWN = 0.05, 1.1  # of a step that a cutoff must affect; retry once this far behind the runner-up
WAIT_TRIALS, WAIT_PER_LOSS = 20, 200  # the wait for new trials, in trial lengths: the least, and more per trial lost
CYCLES_PER_SECOND = 3e9  # assumed until a step is timed
MAX_NATIVE_SECONDS = 0.03  # the longest time in machine code, so that Ctrl-C gets through

# Lazy evaluation. Times are rough microseconds on one core, and only decide when to compile.
COMPILE_US, COMPILE_OP_US, ENTER_US = 50_000, 500, 70  # to compile a program, and each of its ops; to call it
NUMPY_CALL_US, NUMPY_ELEMENT_US, NUMPY_EINSUM_US = 1.5, 0.0004, 30.0
PENDING_NODE_US = 1.5  # to keep track of one pending op
LOOP_OP_US = 4.0  # for NumPy to run one op of a loop's body, besides the elements of its two operands and result
LARGE_SAVING_US = 80  # a subgraph that would save this much for each node is kept lazy until it is compiled
BACKWARD_OPS = 2.5  # in a backward pass, for each forward op
LAZY_ELEMENTS = 16_384  # an op on this many is lazy even if it depends on no parameter
MIN_BACKOFF, MAX_BACKOFF, PROBE_STEPS = 8, 1024, 4  # eager steps in a back-off, and the lazy steps tried after one
LARGE_MODEL_WEIGHTS = 1_000_000  # a plain loop that trains this many skips the first back-off
MIN_LAZY_RUNS = 2  # of a subgraph, before it is compiled
MAX_PENDING_OPS, MAX_PENDING_PASSES, MAX_PENDING_BYTES = 6000, 512, 1 << 27  # ops, backward passes, memory of either
MAX_LAZY_PROGRAMS, MAX_ESTIMATES, MAX_SIGNATURES = 16, 256, 20_000  # cache sizes

# Prediction. Times are rough microseconds, fitted to random networks, and only decide when to compile.
TRACE_US, TRACE_OP_US = 70_000, 4_000  # to trace and compile a model, and each op that it calls
EAGER_OP_US, EAGER_ELEMENT_US = 5.0, 0.0008  # what machine code saves: on each op, and on each element
EINSUM_PASSES = 3  # over the operands of a convolution, which NumPy first copies into matrices
PAID_FRACTION = 0.3  # of a compile, that the savings must cover; the disk cache makes it cheap in later runs
OUTLINE_US, OUTLINE_OP_US = 250, 65  # to record an outline, and each of its ops
LAZY_OP_US, LAZY_LOOP_US = 15, 1_000  # the Python that lazy evaluation would run in its place
KEPT_ARENA_BYTES = 256 << 20  # held by a model's older traces, each of which may have a packed copy of its weights
