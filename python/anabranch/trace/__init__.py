"""The door for NumPy programs: runs a function on stand-ins and records a graph.

`sandbox` controls what the function can reach, `values` holds the stand-ins, `arrays` and
`functions` turn NumPy calls into nodes of a `record`. `compiler` repeats an `attempt` until one
fills a record or none can, and `programs` makes a Program of that.
"""
