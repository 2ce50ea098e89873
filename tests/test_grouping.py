"""Which column or part of the names groups the files, told from plain values."""

import itertools
import re

import numpy as np
import pytest

from augenc import AugencError
from augenc.setup.grouping import find_grouping

PEOPLE = ["anna", "bo", "cem", "dora", "eli", "fay", "gus", "hana"]
CLASSES = ["wave", "sit_down", "jump"]
GRID = list(itertools.product(range(3), range(8), range(4)))  # class, person, take
ASKS = "a question"


def hashed(number):
    return np.random.default_rng(number).bytes(16).hex()


def groups_of(paths, labels, columns=None, splits=()):
    """The files of each group, or None, or `ASKS`."""
    try:
        found = find_grouping(paths, labels, columns or {}, splits)
    except AugencError as question:
        assert re.search(r'data\.subject_(column|from_path) = ""', str(question))
        return ASKS
    if found is None:
        return None
    is_column = found.key == "subject_column"
    return partition(columns[found.value] if is_column else [re.search(found.value, path)[1] for path in paths])


def partition(values):
    return {frozenset(row for row, other in enumerate(values) if other == value) for value in set(values)}


def named(name, grid=GRID):
    return [f"{CLASSES[c]}/{name(c, p, t)}" for c, p, t in grid], [CLASSES[c] for c, _, _ in grid]


BY_PERSON = partition([p for _, p, _ in GRID])


@pytest.mark.parametrize(
    "name",
    [
        lambda c, p, t: f"{c}_{PEOPLE[p]}_{t}.wav",
        lambda c, p, t: f"{CLASSES[c]}_{PEOPLE[p]}_take{t + 1}.mp4",
        lambda c, p, t: f"P{p:03d}-{t:04d}.png",
        lambda c, p, t: f"{p + 1}_{t + 1}.png",
        lambda c, p, t: f"{PEOPLE[p]}/{t}.png",
        lambda c, p, t: f"visit{p}/IMG_{32 * c + 4 * p + t:04d}.JPG",
        lambda c, p, t: f"{hashed(32 * c + 4 * p + t)[:12]}_p{p}.jpg",
        lambda c, p, t: f"id{p}_2023-05-{10 + t} 10.{c}{p}.33.jpg",
        lambda c, p, t: f"{PEOPLE[p]} ({t + 1}).jpg",
        lambda c, p, t: f"{PEOPLE[p]}{t + 1}.jpg",
    ],
)
def test_a_part_of_the_names_that_groups_files_is_used(name):
    assert groups_of(*named(name)) == BY_PERSON


@pytest.mark.parametrize(
    "name",
    [
        lambda c, p, t: f"photo{8 * c + p}_jpg.rf.{hashed(32 * c + 4 * p + t)}.jpg",
        lambda c, p, t: f"{['IMG_', 'my shot-'][p % 2]}{8 * c + p}_png.rf.{hashed(32 * c + 4 * p + t)}.jpg",
        lambda c, p, t: f"img{8 * c + p}{['', '_flip', '_turn', '_dark'][t]}.jpg",
        lambda c, p, t: f"img{8 * c + p}_{['same', 'flip', 'turn', 'dark'][t]}.jpg",
        lambda c, p, t: f"{['same', 'flip', 'turn', 'dark'][t]}_{8 * c + p}.jpg",
        lambda c, p, t: f"video{8 * c + p}_frame{10 * t:04d}.jpg",
        lambda c, p, t: f"IMG_2023{c + 1:02d}{p + 10}_1015{t}0.jpg",
    ],
)
def test_versions_of_one_source_stay_together_without_a_question(name):
    assert groups_of(*named(name)) == partition([(c, p) for c, p, _ in GRID])


@pytest.mark.parametrize(
    "name",
    [
        lambda c, p, t: f"{4 * p + t:04d}.jpg",
        lambda c, p, t: f"{CLASSES[c]}_{4 * p + t:03d}.jpg",
        lambda c, p, t: f"img{4 * p + t}.png",
        lambda c, p, t: f"{['IMG', 'DSCN'][t % 2]}{4 * p + t:04d}.JPG",
        lambda c, p, t: f"class{c}_img{4 * p + t}.png",
        lambda c, p, t: f"{['IMG', 'DSC'][t % 2]}_{2 * p + t // 2:04d}.JPG",
        lambda c, p, t: f"IMG_202305{10 + t}_10{c}{p}00.jpg",
        lambda c, p, t: f"202305{10 + p}_{t:03d}.jpg",
        lambda c, p, t: f"Screenshot 2024-01-{10 + p} at 10.1{t}.0{c}.png",
        lambda c, p, t: f"{hashed(32 * c + 4 * p + t)}.jpg",
        lambda c, p, t: f"{hashed(32 * c + 4 * p + t)[:8]}-{hashed(p)[:4]}-4abc-8def-0123456789ab.jpg",
        lambda c, p, t: f"{4 * p + t}_{['640x480', '800x600'][t % 2]}.jpg",
        lambda c, p, t: f"{'-'.join(PEOPLE[p : p + t + 1])}-{32 * c + 4 * p + t}.jpg",
    ],
)
def test_counters_dates_hashes_and_free_text_group_nothing(name):
    assert groups_of(*named(name)) is None


def test_a_few_sources_with_versions_among_single_files_are_found():
    grid = [(c, p, t) for c in range(3) for p in range(20) for t in range(4 if p == 0 else 1)]
    paths, labels = named(lambda c, p, t: f"img{20 * c + p}{f'_aug{t}' * bool(t)}.jpg", grid)
    assert groups_of(paths, labels) == partition([(c, p) for c, p, _ in grid])


def test_people_and_trials_are_told_apart_by_their_gaps_or_asked_about():
    def name(c, p, t):
        return f"a{c + 1}_s{p + 1}_t{t + 1}_depth.mp4"

    assert groups_of(*named(name)) == ASKS
    assert groups_of(*named(lambda c, p, t: name(c, t, p))) == ASKS
    ragged = [(c, p, t) for c, p, t in GRID if (c, p, t) != (1, 2, 3)]
    assert groups_of(*named(name, ragged)) == partition([p for _, p, _ in ragged])
    once = [(c, p, t) for c, p, t in GRID if not t]
    assert groups_of(*named(name, once)) == partition([p for _, p, _ in once])


def test_a_given_split_settles_it_and_unlabelled_files_are_not_asked_about():
    paths, labels = named(lambda c, p, t: f"s{p}_t{t}.mp4")
    assert groups_of(paths, labels, splits=[("train", "test")[p % 2] for _, p, _ in GRID]) == BY_PERSON
    assert groups_of(paths, labels, splits=[("train", "test")[(p + t) % 2] for _, p, t in GRID]) is None
    assert groups_of(paths, [None] * len(paths)) is None


def listed(shuffle, **columns):
    rng = np.random.default_rng(0)
    grid = [GRID[row] for row in rng.permutation(len(GRID))] if shuffle else GRID
    cells = {name: [str(cell(c, p, t, rng)) for c, p, t in grid] for name, cell in columns.items()}
    found = groups_of([f"{row}.png" for row in range(len(grid))], [CLASSES[c] for c, _, _ in grid], cells)
    return "people" if found == partition([p for _, p, _ in grid]) else found


HARMLESS = {
    "code": lambda c, p, t, rng: c + 1,
    "family": lambda c, p, t, rng: ["still", "moving"][c > 0],
    "guess": lambda c, p, t, rng: CLASSES[c if rng.random() < 0.8 else t % 3],
    "frames": lambda c, p, t, rng: round(rng.normal(60 + 5 * c, 9)),
    "age": lambda c, p, t, rng: rng.integers(18, 80),
    "objects": lambda c, p, t, rng: rng.poisson(2.5),
    "seconds": lambda c, p, t, rng: round(rng.uniform(1, 3), 1),
    "width": lambda c, p, t, rng: rng.choice([320, 500, 640, 800, 1024, 1280, 1920]),
    "bytes": lambda c, p, t, rng: rng.integers(3000, 3400),
    "checked": lambda c, p, t, rng: t % 2 == 0,
    "licence": lambda c, p, t, rng: "CC0",
    "note": lambda c, p, t, rng: "blurred" * (t == 0),
    "day": lambda c, p, t, rng: f"2024-{rng.integers(1, 13):02d}-{rng.integers(10, 29)}",
    "written": lambda c, p, t, rng: f"{rng.integers(1, 29)} Mar 202{t}",
    "weight": lambda c, p, t, rng: f"{rng.integers(10, 30)} kg",
    "row": lambda c, p, t, rng: 32 * c + 4 * p + t,
}


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "person", [PEOPLE, range(1, 9), range(101, 109), [f"P-{n}" for n in range(8)], range(70133, 99999, 3771)]
)
def test_a_column_that_groups_rows_is_found_among_others(person, shuffle):
    assert listed(shuffle, **HARMLESS, x=lambda c, p, t, rng: person[p]) == "people"


@pytest.mark.parametrize("shuffle", [False, True])
def test_codes_measurements_and_flags_group_nothing(shuffle):
    assert listed(shuffle, **HARMLESS) is None


@pytest.mark.parametrize("seed", range(5))
def test_ids_of_uneven_groups_in_any_order_are_never_passed_over(seed):
    rng = np.random.default_rng(seed)
    paths, labels = [f"{row}.png" for row in range(300)], list(map(str, rng.integers(3, size=300)))
    uneven = rng.permutation(np.arange(1, 7).repeat([200, 50, 25, 10, 10, 5]))
    for ids in (
        rng.integers(100, size=300),
        rng.integers(2345, 2375, 300),
        rng.choice(rng.integers(10**6, size=200), 300),
        uneven,
    ):
        assert groups_of(paths, labels, {"x": list(map(str, ids))}) in (partition(ids), ASKS)


def test_traits_and_visits_give_way_to_the_person_and_other_groups_are_asked_about():
    columns = {"who": lambda c, p, t, rng: PEOPLE[p]}
    assert listed(False, age=lambda c, p, t, rng: 31 + 3 * min(p, 6), **columns) == "people"
    assert listed(False, sex=lambda c, p, t, rng: ["male", "female"][p % 2], **columns) == "people"
    assert listed(False, visit=lambda c, p, t, rng: f"{p}-{t // 2}", **columns) == "people"
    assert listed(False, trial=lambda c, p, t, rng: t + 1, **columns) == ASKS
    assert listed(False, who=lambda c, p, t, rng: PEOPLE[p % 3]) == ASKS
