from anabranch.plan._checking import Description

__all__ = ["check"]

def check(description: Description) -> None: ...
