# SHIM
from augenc.data.listing import _with_subjects_from_paths, folder_keys


def with_subjects(items, source, options):
    if not source.is_dir():
        return items
    pattern = options.subject_from_path or subject_keys(items, source, options).get("subject_from_path", [""])[0]
    return _with_subjects_from_paths(items, pattern, source, source)


def subject_keys(items, source, options):
    keys = folder_keys(source, [item.path for item in items], options) if source.is_dir() else {}
    return {key: found for key, found in keys.items() if key != "label_level" and found[1]}
