"""Programs made of Python loops, as scientists write them. Numba compiles the same source."""

from benches.suite.loops import discrete, factorisations, fields, sparse

LOOPS = {
    program.name: program
    for module in (factorisations, sparse, fields, discrete)
    for program in module.PROGRAMS
}
