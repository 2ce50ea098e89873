"""Files from Hugging Face. The libraries' own loaders keep trying for minutes where there is no network."""

from collections.abc import Iterator
from contextlib import contextmanager

from augenc.errors import AugencError

PATIENCE = 10  # seconds to wait for the hub's first answer
WEIGHTS = "model.safetensors"


class NoSuchFile(AugencError):
    """The model exists, but lacks the file."""


def cached_file(repository: str, name: str) -> str | None:
    import huggingface_hub as hub

    file = hub.try_to_load_from_cache(repository, name)
    return file if isinstance(file, str) else None


def hub_file(repository: str, name: str, otherwise: str) -> str:
    """From Hugging Face's cache, or else downloaded. `otherwise` tells the user how to do without it."""
    import huggingface_hub as hub

    with explaining(repository, otherwise):
        if file := cached_file(repository, name):
            return file
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, name), timeout=PATIENCE)
        return hub.hf_hub_download(repository, name)


@contextmanager
def explaining(repository: str, otherwise: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except Exception as error:  # which ones depends on the hub's HTTP library
        status = getattr(getattr(error, "response", None), "status_code", None)
        if isinstance(error, errors.OfflineModeIsEnabled):
            cause = "it is not in the cache, and HF_HUB_OFFLINE is set. Unset that"
        elif isinstance(error, errors.GatedRepoError):
            cause = "it is gated. Accept its terms on its page and run `hf auth login`"
        elif isinstance(error, errors.HFValidationError) or status in (401, 403, 404):
            cause = "there is no such model or file, or you may not read it. Check the name, run `hf auth login`"
        else:
            cause = f"{type(error).__name__}: {str(error)[:200]}. Check the network and the disk"
        kind = NoSuchFile if status == 404 and not isinstance(error, errors.RepositoryNotFoundError) else AugencError
        raise kind(f"Cannot fetch {repository} from Hugging Face: {cause}, or {otherwise}.") from None
