"""Programs from ten fields, each in the manner of its field. None is adapted to the engine."""

from benches.suite.sciences import (
    backtest,
    finite_elements,
    hidden_markov,
    kriging,
    lattice_boltzmann,
    molecules,
    quantum,
    ray_tracer,
    tracking,
    turbulence,
)

SCIENCES = {
    module.PROGRAM.name: module.PROGRAM
    for module in (
        lattice_boltzmann,
        tracking,
        hidden_markov,
        molecules,
        turbulence,
        quantum,
        ray_tracer,
        backtest,
        finite_elements,
        kriging,
    )
}
