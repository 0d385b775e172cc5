"""Every size threshold and estimated cost that the compiler chooses by. None of them changes what is computed.

Costs are in processor cycles. docs/compiler.md lists the rules that apply only to some programs, with what each gains.
"""

# Limits on what is compiled
MAX_OPS = 20_000  # in one graph; compiling this many takes about ten seconds
MAX_DEPTH, MAX_STORES = 24, 24  # of one expression and of one kernel, so that each stays quick to compile
MAX_EPILOGUE = 150  # expressions; joined stores nest, and the code writer recurses through them
CACHE_BYTES = 64 << 20  # on disk: a few hundred large programs, or thousands of small ones
MAX_REPEATED = 6  # plain ops that are done again by each user of a large array, to spare storing it
MINOR_SHARE = 0.03  # the smallest kernels, up to this share of a step, get short code in place of fast code

# Memory, for a modest processor
LINE = 64  # bytes in a cache line, and in the widest vector
L1_BYTES = 32 << 10
FAR_BYTES = 2 * L1_BYTES  # an array beyond this comes from an outer cache, so it is worth staging or prefetching
LARGE_WEIGHT_BYTES = 4 * L1_BYTES  # beyond this, a weight is better kept in parts, one in each core's cache
STAGE_BYTES = 256 << 10  # a staged copy must stay in about half of a small L2 cache
STAGE_REUSE = 32  # uses of each element that pay for staging a factor which could be read where it is
BORROWED_BYTES = 16 << 10  # copying a larger argument costs more than reading it in place, without padding
PREFETCH_TURNS = 4  # of a sum, at least, between one row's prefetches and the next's; sooner, and they stall it
STACKED_BYTES = 64 << 20  # the most memory that one value of a loop may take by being kept for every step

# Sums
LONG_SUM = 1024  # terms; a longer sum is taken in parts, which stay in cache, run in parallel and round less
SHORTEST_PART, LONGEST_PART = 512, 1 << 15  # shorter is mostly overhead; longer, and a float32 total drifts visibly
SUBTOTALS = 2  # operands' elements for each subtotal, at least, since a subtotal is both stored and loaded
SHORTEST_ROW = 32  # terms from each row of a batch that pay for a subtotal of its own
SPARSE = 4  # a scatter is sparse if its table has this many rows for each index, and they are at least this long

# One vector's worth of work
LOAD_CYCLES, PLAIN_CYCLES, DIVIDE_CYCLES, SERIES_CYCLES = 0.5, 0.4, 4, 14
MULTIPLY_ADD_CYCLES = 0.5  # there are two units
MERGE_CYCLES, ACROSS_CYCLES = 0.3, 5  # to add a term to a total, and to add up a total's lanes
DOT_CYCLES = (0.95, 0.65)  # a multiply-add that loads both factors: from afar, and from the L1 cache
LANE_CYCLES = 1.5  # to move one lane by itself
TRANSPOSE_CYCLES = 0.3  # for each lane, when whole vectors are transposed
BORROWED_CYCLES = 2  # extra for a load from an argument, which is in no cache yet
INTERLEAVED_CYCLES = 12  # extra if two cores each own half of a large weight's rows: either's prefetcher steals lines
OTHER_AXIS = (1.3, 1.04)  # later kernels likely want the last axis, so leave it only for this gain; less, after a sum
ACROSS_ROWS = 2  # the gain needed for lanes across a batch of images, since every later layer pays for that layout

# Unrolling
BUSY_ACCUMULATORS = 8  # independent sums that it takes to hide the latency of two multiply-add units
INTERLEAVED = 6  # vectors whose series run side by side; more would run out of registers
SERIES_LENGTH = 25  # instructions in exp, tanh and their like
UNROLLED_EPILOGUE = 150  # instructions; longer code compiles slowly for no gain
UNROLLED_LOOP, UNROLLED_SUM = (48, 32), (64, 16)  # likewise; the second of each is for the smallest kernels
TILE_CYCLES, OPERAND_CYCLES, L2_CYCLES = 20, 0.1, 0.15  # to start a tile; extra for each load, and for one from L2
VARIANT_SHARE = 0.015  # a tile that does not divide its loops needs more code, so it must be this much quicker

# Sharing work between cores
CALL_CYCLES = 20  # to enter and leave a step or a kernel
MAX_THREADS = 16  # small networks gain nothing from more
PARALLEL_CYCLES = 9_000  # below this, handing work to another core costs more than it saves
HANDOVER_CYCLES = PARALLEL_CYCLES / 2
TASK_CYCLES = 400_000  # longer tasks are cut up, so that a core that falls behind can be relieved
BYTES_PER_CYCLE = 6  # from another core's cache
OVERRUN_BYTES = 256  # how far a core's prefetcher runs past the end of its part of a row
TASKS_EACH = 8  # for a core, at most; in a chain, more tasks keep less in the cache at once, but stage more often
FEWEST_ROWS = 7  # a chain needs more rows than this, or each core's tiles would be too low
ROW_UNITS, DEEP_UNITS = (16, 8, 4), (4, 2, 1)  # the multiples in which rows are shared out; whole images need no more
DEEP_UNITS_EACH = 16  # at least, for a chain of images, so that one unit's arrays fit in the L2 cache
HEAVY_CHAIN = 200 * HANDOVER_CYCLES  # beyond this, even shares are worth a few more handovers
UNEVEN = 1.1  # a smaller unit is taken if a larger one would leave a core this much more than half
LOOK_AHEAD = 32  # kernels in a row that do not join a chain before it ends, which keeps the search linear
CUTOFFS = (0, 40_000, 200_000)  # the sizes tried for the smallest kernel to share; one above the last always gains
YIELD_SPINS, IDLE_SPINS = 4096, 10_000  # giving way can cost a time slice, and waking costs more, so spin this long

# Seconds, for the tuner
WAKING, SETTLING = (
    0.008,
    0.0003,
)  # a worker may wait a tick for its core, and data takes a few steps to move over
TRIAL, WATCH, LONGEST = 0.002, 0.02, 0.5  # a trial, a look at the winner, and the longest wait for new trials
NATIVE_STRETCH = 0.03  # the longest time in machine code, so that Ctrl-C gets through
