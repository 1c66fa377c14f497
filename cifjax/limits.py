"""The most that each kind of work takes. `docs/limits.md` says what to do beyond."""

# All their pairs are two million terms.
VARIABLES = 2000
# Listing this many takes hundreds of megabytes.
TERMS = 2**22
HIDDEN_UNITS = 4096
# The labels of a covariate, and all that acts on one variable.
LEVELS = 200
EFFECTS = 2000
# Those of one ordinal or nominal variable.
VARIABLE_LEVELS = 20
# With fewer rows, no cosine of a time series says anything of its mean.
LEAST_TIMES = 20

# A sum over 2^36 states takes seconds on a CPU, and a fit by such sums takes minutes.
EXACT_VARIABLES = 36
# So does one over so many units of a hidden machine's states.
EXACT_UNITS = 2**29
# Newton's method holds a few matrices of this side, of 0.8 GB each.
EXACT_TERMS = 10_000
# Up to here the dozens of Fisher matrices that `auto` needs take seconds.
QUICK_VARIABLES = 28
# Listed completions of missing cells. These take a gigabyte or two.
COMPLETIONS = 2**24
# Sums by elimination over so many entries of tables take a minute or two on a CPU.
ENTRIES = 3e9
# A table of all states then takes 130 MB, and a fit on it holds about ten.
TABLE_VARIABLES = 24
# Sums over that table take a multiply-add for each state. A fit with so many takes 15 minutes.
TABLE_PRODUCTS = 2**36
# One table of all states, and a few of its size, then take about 2 GB.
LISTED_VARIABLES = 26
# A step of training by exact sums over a layer then takes up to some milliseconds.
LISTED_UNITS = 12
# All pairs of 64 variables, and their candidate triples. The posterior inverts a matrix of this
# side a hundred times.
HIGHER_TERMS = 2700

COMPARED_VARIABLES = 200
GROUPS = 100
# Each order of a decomposition has a Hessian of its terms.
DECOMPOSED_TERMS = 5000
# The passes between so many minima make a matrix of 32 MB.
MINIMA = 2000
# A sweep's table of results, and its list of shapes, are held in memory.
RUNS = 5_000_000
SHAPES = 100_000

# pandas takes time for each column, and the cells take a byte each.
COLUMNS = 10_000
TRANSPOSED_COLUMNS = 50_000
CELLS = 2 * 10**9
# Of a file, once unpacked. A pipe is held in memory whole.
FILE_BYTES = 4 * 10**9
