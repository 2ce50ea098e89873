"""The page that goes with a model."""

from augenc.inference.model_folder import Description


def model_card(description: Description) -> str:
    return f"# A classifier of {description.input.modality} data\n"
