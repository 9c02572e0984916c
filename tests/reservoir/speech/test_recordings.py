import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mesoq.errors import InputError
from mesoq.reservoir.recordings import DEMO, find_recordings


def folder_of(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def facts(found):
    return [(clip.label, clip.speaker, clip.held_out) for clip in found.clips]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["0_Anna_4.WAV", "1_de_vries_5.flac"], [("0", "anna", True), ("1", "de_vries", False)]),
        (["01/3_01_7.wav", "02/4_02_0.wav"], [("3", "01", False), ("4", "02", True)]),
        (["F1/03F1SET0.WAV", "m2/gom2s3t1.sph"], [("3", "f1", False), ("go", "m2", True)]),
        (["No/a.wav", "yes/take 1.wav"], [("No", None, None), ("yes", None, None)]),
        (["no/rec_a_1.wav", "yes/rec_b_9.wav"], [("no", "a", True), ("yes", "b", False)]),
        (
            ["a/Ze\u0301ro/1.wav", "test/a/zéro/2.wav", "a/x/1.wav"],
            [("Zéro", None, None), ("x", None, None), ("Zéro", None, True)],
        ),
        (["test/no/a.wav", "train/yes/a.wav"], [("no", None, True), ("yes", None, False)]),
    ],
)
def test_labels_come_from_names_or_folders(tmp_path, names, expected):
    assert facts(find_recordings(folder_of(tmp_path, *names))) == expected


@pytest.mark.parametrize(
    ("speaker", "takes", "tested"),
    [
        ("theo", range(8), {0, 1, 2, 3, 4}),
        ("anna", range(50), {0, 1, 2, 3, 4}),
        ("anna", range(4), {0}),
        ("anna", range(101, 121), {101, 102}),
    ],
)
def test_only_fsdd_is_tested_on_takes_0_to_4(tmp_path, speaker, takes, tested):
    folder_of(tmp_path, *(f"{digit}_{speaker}_{take}.wav" for digit in "01" for take in takes))
    assert {clip.take for clip in find_recordings(tmp_path).clips if clip.held_out} == tested


def test_a_test_folder_goes_before_the_takes(tmp_path):
    found = find_recordings(folder_of(tmp_path, "test/0_theo_9.wav", "train/1_theo_0.wav"))
    assert facts(found) == [("0", "theo", True), ("1", "theo", False)]


def test_strays_are_skipped_and_counted(tmp_path):
    strays = [".DS_Store", "._0_a_1.wav", "notes.txt", "__MACOSX/._1_a_1.wav"]
    found = find_recordings(folder_of(tmp_path, "0_a_1.wav", "10_a_1.wav", "2_a_1.wav", *strays))
    assert (found.classes, found.skipped, found.synthetic) == (["0", "2", "10"], 4, False)


def test_names_and_folders_that_disagree_need_a_choice(tmp_path):
    folder_of(tmp_path, "no/anna_room_0.wav", "yes/ben_room_0.wav")
    with pytest.raises(InputError, match="--labels"):
        find_recordings(tmp_path)
    assert find_recordings(tmp_path, "folders").classes == ["no", "yes"]


def test_speech_commands_give_speakers_and_their_own_test_set(tmp_path):
    clips = [f"v2/{word}/{name}_nohash_0.wav" for word in ("no", "yes") for name in ("77b", "f3a")]
    folder_of(tmp_path, *clips, "v2/_background_noise_/hiss.wav")
    (tmp_path / "v2/testing_list.txt").write_bytes(
        b"no/f3a_nohash_0.wav\r\nyes\\f3a_nohash_0.wav\n"
    )
    for root in (tmp_path, tmp_path / "v2"):
        assert facts(find_recordings(root)) == [
            ("no", "77b", False),
            ("no", "f3a", True),
            ("yes", "77b", False),
            ("yes", "f3a", True),
        ]


@pytest.mark.parametrize(
    ("names", "classes"),
    [(["0a", "0b", "1a"], ["0", "1"]), (["no 1", "no 2", "Yes_1"], ["no", "yes"])],
)
def test_names_that_recur_in_each_folder_need_a_choice(tmp_path, names, classes):
    folder_of(tmp_path, *(f"train/{who}/{name}.wav" for who in ("pq", "rs") for name in names))
    with pytest.raises(InputError, match=r"recur in each folder.*--labels"):
        find_recordings(tmp_path)
    by_names = find_recordings(tmp_path, "names")
    assert (by_names.classes, {clip.speaker for clip in by_names.clips}) == (classes, {"pq", "rs"})
    assert find_recordings(tmp_path, "folders").classes == ["pq", "rs"]


def test_a_running_number_is_no_label(tmp_path):
    folder_of(tmp_path, *(f"{word}/take {n}.wav" for word in ("no", "yes") for n in range(20)))
    assert find_recordings(tmp_path).classes == ["no", "yes"]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "holds no recordings"),
        (["0_a_1.m4a", "1_a_1.M4A"], "convert its 2 in formats such as M4A"),
        (["0_a_1.wav", "0_a_2.wav"], "one class only"),
        (["0_a_1.wav", "1_a_1.wav", "seven.wav"], "seven.wav is not named"),
        (["0_a_1.wav", "0_a_1.flac", "1_a_1.wav"], "the same take"),
        (["one/anna/a.wav", "one/ben/a.wav", "two/anna/a.wav"], "folders within folders"),
        (["one/anna_one_0.wav", "two/ben_two_0.wav"], "--labels"),
        (["a.wav", "no/a.wav", "yes/a.wav"], "outside the folders"),
    ],
)
def test_bad_folders_are_refused(tmp_path, names, cause):
    with pytest.raises(InputError, match=cause):
        find_recordings(folder_of(tmp_path, *names))


@given(
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.booleans(),
    header=st.sampled_from([["file", "label", "take"], ["File ", " CLASS", "Take"]]),
    label=st.sampled_from(["é", "a,b;c", "=1+1", 'say "go"', "NA"]),
)
def test_a_manifest_as_people_save_it(tmp_path_factory, delimiter, encoding, title, header, label):
    root = folder_of(tmp_path_factory.mktemp("set"), "a.wav", "in/b.wav", "unlisted.wav")
    rows = [["My words", "", ""]] * title + [
        header,
        ["a.wav", label, 0],
        [],
        ["in\\b.wav", "x", 7.0],
    ]
    with (root / "Manifest.CSV").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([*rows, ["", "", ""]])
    found = find_recordings(root)
    assert (facts(found), found.skipped) == ([(label, None, True), ("x", None, False)], 1)
    assert find_recordings(root / "Manifest.CSV").clips == found.clips


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.wav,x\n", "needs a header"),
        ("file,label\na.wav,x\nb.wav,\n", "line 3: the label is missing"),
        ("file,label\nc.wav,x\n", "line 2: .*c.wav does not exist"),
        ("file,label\na.wav,x\na.wav,y\n", "the same take"),
        ("file,label\na.wav,über\nb.wav,öber\n", "line 2: this is not UTF-8"),
        ('file,label\na.wav,"x\ty"\nb.wav,z\n', "control character"),
        ("file,label\na.wav,x,y\n", "line 2: more fields"),
    ],
)
def test_bad_manifests_are_refused(tmp_path, text, cause):
    (folder_of(tmp_path, "a.wav", "b.wav") / "manifest.csv").write_text(text, encoding="cp1252")
    with pytest.raises(InputError, match=cause):
        find_recordings(tmp_path)


def test_the_demo_set_is_small_and_says_that_it_is_synthetic():
    assert find_recordings(DEMO).synthetic
    assert sum(path.stat().st_size for path in DEMO.iterdir()) < 1_700_000
