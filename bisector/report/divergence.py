"""A trace's answer, in words."""

from bisector.documents import Divergence


def place_of_divergence(found: Divergence) -> str:
    layer = "" if found.layer is None else f"layer {found.layer}, "
    return f"{layer}{found.operator}, at {found.name}"


def rows_of_divergence(found: Divergence) -> list[tuple[str, str]]:
    others = ", ".join(str(layer) for layer in found.layers if layer != found.layer)
    troubles = ["it holds a NaN or an infinity"] * found.not_finite
    troubles += ["the right values do not fit in 16 bits"] * found.overflow
    rows = [
        ("Tensor", found.site),
        ("Back end", found.backend),
        ("Step", str(found.step)),
        ("Relative error", f"{found.error:.3g}"),
        ("Values", ", and ".join(troubles)),
        ("About as wrong in layers", others),
        (
            "Confirmed",
            f"the bad run heals with good values for this operator alone{', in every layer' if others else ''}",
        ),
    ]
    return [row for row in rows if row[1]]
