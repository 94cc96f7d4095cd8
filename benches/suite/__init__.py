"""Scientific programs in plain, in-place NumPy, written with no engine in mind."""

from benches.suite import elementwise, learning, solvers, stencils

PROGRAMS = {
    program.name: program
    for module in (stencils, elementwise, solvers, learning)
    for program in module.PROGRAMS
}
