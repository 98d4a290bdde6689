"""The MinHash memory and its tokenisers, beside a plain reference."""

import pickle

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from crlbench import UsageError
from crlbench.agents.minhash import Craftax, Grid, Image, Levels, Memory, MinHash, tokeniser_for
from crlbench.agents.minhash.hashing import mix, signature

WORD = 0xFFFFFFFF


def plain_mix(x):
    a = (x ^ x >> 16) * 0x85EBCA6B & WORD
    b = (a ^ a >> 13) * 0xC2B2AE35 & WORD
    return b ^ b >> 16


def plain_fold(words, seed):
    total = 0
    for word in words:
        total ^= plain_mix(word ^ seed)
    return total


def plain_key(ids, hasher):
    tokens = {plain_mix(one) for one in ids if one}
    seeds = hasher.entry_seeds.tolist()
    sig = [min((plain_mix(x ^ e) for x in tokens), default=WORD) for e in seeds]
    bands = np.reshape(sig, (len(hasher.table_seeds), -1)).tolist()
    folds = map(plain_fold, bands, hasher.table_seeds.tolist())
    return [plain_fold(sig, hasher.tag_seed), *(fold % hasher.bins for fold in folds)]


class PlainMemory:
    """Bins are lists of slots, in Python's own numbers."""

    def __init__(self, actions, slots, rho, alpha, inherit):
        self.zero, self.slots, self.rho, self.alpha = np.zeros(actions), slots, rho, alpha
        self.bins, self.clock, self.inherit = {}, 1, inherit

    def places(self, key):
        for place in enumerate(key[1:]):
            slots = self.bins.setdefault(place, [])
            yield slots, next((slot for slot in slots if slot["tag"] == key[0]), None)

    def put(self, keys):
        for key in keys:
            for slots, own in self.places(key):
                if own is None:
                    if len(slots) < self.slots:
                        slots.append({"time": 0})
                    own = min(slots, key=lambda slot: slot["time"])
                    others = [slot["values"] for slot in slots if slot is not own and self.inherit]
                    own |= {"tag": key[0], "values": np.mean(others or [self.zero], 0)}
                own["time"] = self.clock
        self.clock += 1

    def weighted(self, key):
        for slots, own in self.places(key):
            for slot in slots if own else ():
                n = len(slots) - 1
                yield slot, (self.rho if n else 1) if slot is own else (1 - self.rho) / n

    def get(self, key):
        return sum((weight * slot["values"] for slot, weight in self.weighted(key)), self.zero)

    def update(self, key, action, error):
        hits = sum(own is not None for _, own in self.places(key))
        for slot, weight in self.weighted(key):
            slot["values"][action] += self.alpha / hits * weight * error

    def decay(self, factor):
        for slot in (slot for slots in self.bins.values() for slot in slots):
            slot["values"] *= factor


def keys_of(memory, *ids):
    return memory.keys(np.array(ids)[:, None])


def facts(ids):
    return [set(row) - {0} for row in ids.tolist()]


def test_known_vectors():
    assert (mix(0), mix(1)) == (0, 0x514E28B7)
    ids, seeds = np.uint32([1, 2, 3]), np.uint32([11, 12, 13, 14])
    assert signature(ids, seeds).tolist() == [0x08AF410C, 0x37FB78B6, 0x0AAA101E, 0x0AEC0DBB]
    hasher = MinHash(seeds, np.uint32([21, 22]), 31, 2048)
    assert hasher([[1, 2, 3]]).tolist() == [[0x94C30731, 138, 1957]]


@given(st.lists(st.integers(0, WORD), max_size=30), st.integers(0, 99))
def test_keys_are_the_references_and_ignore_order_repeats_and_padding(ids, seed):
    hasher = MinHash.draw(np.random.default_rng(seed), tables=3, band=21, bins=1000)
    rows = np.array([[*ids, *ids, 0], [0] * (len(ids) + 1) + ids[::-1]])
    assert hasher(rows).tolist() == [plain_key(ids, hasher)] * 2


@pytest.mark.parametrize("shared", [10, 50, 90])
def test_signatures_agree_as_often_as_sets_overlap(shared):
    seeds = MinHash.draw(np.random.default_rng(0), 1, 4096, 1).entry_seeds
    ids = np.arange(1, 201, dtype=np.uint32)
    agree = np.mean(signature(ids[:100], seeds) == signature(ids[100 - shared :][:100], seeds))
    jaccard = shared / (200 - shared)
    assert abs(agree - jaccard) < 4 * np.sqrt(jaccard * (1 - jaccard) / len(seeds))


@pytest.mark.parametrize(
    ("tables", "bins", "slots", "rho", "inherit"),
    [(1, 1, 1, 0.5, True), (2, 4, 3, 0.85, True), (3, 8, 2, 1.0, True), (2, 2, 8, 0.3, False)],
)
def test_a_long_random_history_matches_the_reference(tables, bins, slots, rho, inherit):
    sizes = {"tables": tables, "band": 2, "bins": bins, "slots": slots}
    memory = Memory(3, **sizes, own_weight=rho, step_size=0.7, inherit=inherit)
    plain, rng = PlainMemory(3, slots, rho, 0.7, inherit), np.random.default_rng(1)
    every, size, moved = keys_of(memory, *range(1, 31)), memory.nbytes, False
    for step in range(150):
        new, old = every[rng.integers(30, size=(2, 5))]
        memory.put(new), plain.put(new.tolist())
        actions, errors = rng.integers(3, size=5), rng.normal(size=5)
        memory.update(old, actions, errors)
        for one in zip(old.tolist(), actions, errors, strict=True):
            plain.update(*one)
        if step % 10 == 0:
            memory.decay(0.9), plain.decay(0.9)
        expected = [plain.get(key) for key in every.tolist()]
        np.testing.assert_allclose(memory.get(every), expected, atol=1e-5)
        moved |= np.any(expected)
    assert memory.nbytes == size and moved


def test_an_absent_key_reads_zero_and_only_put_changes_recency():
    memory = Memory(2, bins=1)
    x, y = keys_of(memory, 1), keys_of(memory, 2)
    memory.put(x)
    memory.update(x, [1], [1.0])
    before = pickle.dumps(memory)
    memory.update(y, [1], [5.0])
    assert not memory.get(y).any() and memory.get(x).any() and pickle.dumps(memory) == before
    old = pickle.loads(before)
    memory.put(x)
    changed = {k for k, v in vars(old).items() if pickle.dumps(v) != pickle.dumps(vars(memory)[k])}
    assert changed == {"times", "clock"}


@pytest.mark.parametrize(
    ("rho", "neighbours", "share"), [(0.85, 0, 1), (0.85, 3, 0.85**2 + 0.15**2 / 3), (1, 3, 1)]
)
def test_one_update_moves_a_value_by_the_formula(rho, neighbours, share):
    memory = Memory(2, bins=1, own_weight=rho, step_size=1.3)
    keys = keys_of(memory, *range(1, neighbours + 2))
    memory.put(keys)
    memory.update(keys[:1], [1], [2.0])
    values = memory.get(keys)
    assert values[0].tolist() == [0, pytest.approx(1.3 * 2 * share)]
    assert values[1:].any() == (neighbours > 0 and rho < 1)
    memory.decay(0.95)
    np.testing.assert_allclose(memory.get(keys), 0.95 * values, rtol=1e-6)


@pytest.mark.parametrize("clock", [1, 2**32 - 2])
def test_the_least_recently_put_is_evicted_and_the_newcomer_inherits(clock):
    memory = Memory(1, bins=1, slots=2, own_weight=1, step_size=1)
    memory.clock = clock
    x, y, z = (keys_of(memory, one) for one in (1, 2, 3))
    for key in (x, y, x):
        memory.put(key)
    memory.update(np.concatenate([x, y]), [0, 0], [3.0, 7.0])
    assert memory.get(y).item() == 7
    memory.put(z)
    assert [memory.get(key).item() for key in (x, y, z)] == [3, 0, 3]


def test_its_size_is_that_of_the_papers_arrays_with_a_count_for_their_flags():
    assert Memory(17).nbytes == 10_092_544 - 2 * 2048 * (32 - 4)
    assert Memory(5, bins=128, slots=4).nbytes == 29_696


def test_misuse_raises_and_touches_nothing_else():
    memory = Memory(2, bins=4)
    key = keys_of(memory, 1)
    memory.put(key)
    with pytest.raises(IndexError):
        memory.update(key, [2], [1.0])
    with pytest.raises(IndexError):
        memory.put(np.uint32([[1, 4, 4]]))
    with pytest.raises(ValueError, match="one action and one error"):
        memory.update(key, [0, 0], [1.0])
    with pytest.raises(ValueError, match="integers"):
        memory.keys(np.ones((1, 3)))
    assert not memory.values.any()


def test_a_grids_facts_keep_their_positions():
    grid = np.zeros((1, 4, 4, 3), bool)
    grid[0, 1, 2, 0] = grid[0, 3, 0, 2] = True
    assert facts(Grid((4, 4, 3))(grid)) == [{19, 39}]
    assert facts(Grid((4, 4, 3))(grid.swapaxes(1, 2))) == [{28, 12}]


def test_images_are_grey_levels_at_one_scale():
    image = np.uint8([[[[255, 0, 0], [0, 255, 0]], [[0, 0, 0], [255, 255, 255]]]])
    tokenise = Image((2, 2, 3))
    assert tokenise(image).tolist() == tokenise(image / 255).tolist() == [[20, 102, 129, 256]]
    with pytest.raises(ValueError, match="from 0 to 1"):
        tokenise(image.astype(float))


def test_850_digits_have_850_tags():
    digits = load_digits()
    images = np.concatenate([digits.images[digits.target == 2 * s][:170] for s in range(5)])
    assert len(set(Memory(5).keys(Image((8, 8))(images / 16))[:, 0])) == 850


def test_craftax_facts():
    seen = np.zeros((4, 1345), np.float32)
    cells = seen[:, :1323].reshape(4, 7, 9, 21)
    cells[:, 2, 1, 5] = cells[:, 6, 7, 20] = 1
    seen[:, [1323, 1335, 1341, 1343]] = 0.2, 0.9, 1, 0.47  # wood, health, facing, light
    cells[1, 3, 0, 4] = cells[1, 3, 8, 4] = 1  # outside the crop
    seen[2, [1323, 1335]] = 0.9, 0.2
    seen[3, 1344] = 1
    counts = [2, *[0] * 11, 9, 0, 0, 0, 5]
    context = plain_fold([2**24 + 256 * j + q for j, q in enumerate(counts)], 0)
    plain, cropped, swapped, asleep = facts(Craftax()(seen))
    assert plain == cropped == {1 + 19 * 21 + 5, 1 + 61 * 21 + 20, 1326, 1328, context}
    assert plain - swapped == {context} and plain ^ asleep == {1328, 1329}
    with pytest.raises(UsageError, match="1345"):
        Craftax((10, 10, 7))


@pytest.mark.parametrize(
    ("space", "kind"),
    [
        (spaces.Discrete(500), Levels),
        (spaces.MultiDiscrete([3, 100], start=[-1, 5]), Levels),
        (spaces.MultiBinary(9), Grid),
        (spaces.Box(0, 1, (4, 4, 3), bool), Grid),
        (spaces.Box(0, 255, (4, 4, 3), np.uint8), Image),
        (spaces.Box(0, 1, (4, 4)), Image),
        (spaces.Box(0, 255, (4, 6, 6), np.uint8), Levels),
        (spaces.Box(-np.inf, np.inf, (6,)), Levels),
        (spaces.Box(np.float32([0, 2, 0, 0, 0]), np.float32([3e38, 2, 1, 1, 1])), Levels),
    ],
    ids=str,
)
def test_every_space_gets_a_tokeniser_that_tells_observations_apart(space, kind):
    space.seed(0)
    samples = np.unique([space.sample() for _ in range(60)], axis=0)
    tokenise = tokeniser_for(space)
    assert type(tokenise) is kind
    assert len(set(map(frozenset, facts(tokenise(samples))))) == len(samples)
