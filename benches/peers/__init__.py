"""The benchmark programs as users of other compilers would write them."""
