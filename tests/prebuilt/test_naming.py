import pytest

from bisector.errors import BadInput
from bisector.spaces.naming import Family, in_order, position, spelled
from bisector.spec import SpecError, parse_spec


def line(ends, tags, **options):
    family, ends = Family.of(ends.split(), **options), ends.split()
    return " ".join(in_order(family.members(tags.split(), ends), ends, lambda tied: None))


@pytest.mark.parametrize(
    ("ends", "others", "taken"),
    [
        ("b990 b1050", "v0.4.0 master-abc1234 gguf-v0.1", "b990 b995 b1000 b1050"),
        ("server-b9 server-b100", "server server-cuda-b50 light-b50", "server-b9 server-b50 server-b100"),
        ("v0.9.2 v0.11.0", "v0.10.0-rc1 v0.10.0rc2 b12 v0.10.0-cu130", "v0.9.2 0.10.0 v0.10.0.post1 v0.10.1.1 v0.11.0"),
        ("v1.0.0-rc1 v1.1.0", "latest", "v1.0.0-rc1 v1.0.0-rc2 v1.0.0 v1.1.0-beta.2 v1.1.0"),
        ("v0.4.1-cu130 v0.5.0-cu130", "v0.4.5 v0.4.5-cu128", "v0.4.1-cu130 v0.4.5-cu130 v0.5.0-cu130"),
        ("cuda12-b99 cuda12-b200", "cuda13-b100", "cuda12-b99 cuda12-b100 cuda12-b200"),
        ("1.0b1 1.0", "", "1.0b1 1.0b2 1.0rc1 1.0"),
        ("v0.5.0-cu130", "v0.4.5-cu128", "v0.4.5-cu130 v0.5.0-cu130"),
        ("1.0-alpine 2.0-alpine", "1.5 1.5-bookworm", "1.0-alpine 1.5-alpine 2.0-alpine"),
        ("n-2025-01-10 n-2025-03-10", "n", "n-2025-01-10 n-2025-02-28 n-2025-03-10"),
        (
            "dev-cu13-20260101-12345678 dev-cu13-20260103-00abcdef",
            "dev-cu12-20260102-aaaaaaaa",
            "dev-cu13-20260101-12345678 dev-cu13-20260102-ffffffff dev-cu13-20260103-00abcdef",
        ),
    ],
)
def test_the_ends_choose_the_family_and_its_order(ends, others, taken):
    assert line(ends, " ".join(sorted(f"{taken} {others}".split(), reverse=True))) == taken


def test_an_images_shorter_tags_are_other_names_and_not_candidates():
    assert line("1.1.0 1.3.0", "1 1.2 1.1.0 1.2.0 v1.2.0 1.2.1 1.3.0", aliases=True) == "1.1.0 1.2.0 1.2.1 1.3.0"


def test_tags_that_differ_only_in_a_commit_are_never_ordered_by_their_letters():
    with pytest.raises(BadInput, match="nothing says which came first"):
        line("sha-abc1234 sha-0def567", "sha-abc1234 sha-0def567 sha-5555aaa")


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("8730", "b8730"),
        ("b5276", "5276"),
        ("0.5", "v0.5.0"),
        ("v1.0rc1", "1.0.0-rc1"),
        ("sha-abc1234ef", "sha-abc1234"),
    ],
)
def test_an_end_is_found_however_it_is_spelt(typed, name):
    assert spelled(typed, ["b873", "v0.50", "1.0", "sha-abc1235", name]) == name


def test_only_a_build_number_may_fall_between_two_tags():
    assert 0 < position("good", "b12", ["b10", "b20"], "") < position("good", "15", ["b10", "b20"], "") < 1
    with pytest.raises(BadInput, match=r"'1\.5\.1' is not among the tags; the nearest: v1\.5\.0 and v1\.6\.0"):
        position("good", "1.5.1", ["v1.4.0", "v1.5.0", "v1.6.0"], "the tags")


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"download": "https://a.test/x.zip", "source": "r"}, "must hold {version} or {sha}"),
        ({"download": "https://a.test/{tag}.zip", "source": "r"}, "holds {tag}"),
        ({"download": "https://a.test/{version}.zip"}, "as 'source', or 'versions'"),
        ({"image": "owner/engine:v1"}, "must not have a tag"),
        ({"image": "owner/engine", "conda": "engine"}, "choose one"),
        ({"conda": "engine=1.0"}, "put versions in 'good' and 'bad'"),
        ({"versions": "1, 2, 1"}, "lists '1' twice"),
        ({"source": "r"}, "'source' needs versions to search"),
        ({"conda": "engine", "source": {"repo": "r", "recipe": "lama.cpp"}}, "did you mean 'llama.cpp'"),
        ({"prebuilt": True}, "needs a 'recipe'"),
        ({"prebuilt": True, "recipe": "python"}, "has no downloads"),
    ],
)
def test_a_mistaken_spec_is_refused_with_its_cause(fields, complaint):
    with pytest.raises(SpecError) as refusal:
        parse_spec(fields | {"repro": "true"})
    assert complaint in str(refusal.value)
