//! Proves that a schedule is safe under every interleaving. It shares no logic with the planner.
