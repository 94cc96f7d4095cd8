"""The engines that run a Plan."""
