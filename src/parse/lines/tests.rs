use std::io::Write;

use super::*;

fn read(input: impl AsRef<[u8]>) -> Vec<(String, u64, Option<u32>)> {
    let mut lines = Vec::new();
    let keep = |line: Line<'_>| lines.push((line.text.to_owned(), line.writer, line.rank));
    split_lines(decoded(input.as_ref()).unwrap(), keep).unwrap();
    lines
}

fn texts(input: impl AsRef<[u8]>) -> Vec<String> {
    read(input).into_iter().map(|(text, ..)| text).collect()
}

#[test]
fn every_line_ending_gives_the_same_lines() {
    for ending in ["\n", "\r\n", "\r", "\r\r\n"] {
        let input = ["a", "", "  b", ""].join(ending);
        assert_eq!(texts(input), ["a", "", "  b"], "{ending:?}");
    }
}

/// `text` in UTF-8, UTF-16LE and UTF-16BE, each with its byte order mark.
fn encodings(text: &str) -> [Vec<u8>; 3] {
    let text = format!("\u{feff}{text}");
    let little = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    [text.into_bytes(), little, big]
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn encodings_and_gzip_read_like_utf8() {
    // Long enough for a surrogate pair to cross the edge of a buffer.
    let text = "a😀\n".repeat(40_000).replacen('a', "abc", 1);
    for bytes in encodings(&text) {
        assert!(texts(gzip(&bytes)).iter().eq(text.lines()));
        assert!(texts(bytes).iter().eq(text.lines()));
    }
}

#[test]
fn concatenated_files_of_one_encoding_read_like_one_file() {
    for bytes in encodings("[rank0]: a\n") {
        assert_eq!(texts(bytes.repeat(2)), ["a", "a"]);
        assert_eq!(texts(gzip(&bytes).repeat(2)), ["a", "a"]);
    }
}

#[test]
fn a_truncated_gzip_file_is_read_up_to_the_cut() {
    let whole = gzip(b"a\nb\n");
    assert_eq!(texts(&whole[..whole.len() - 4]), ["a", "b"]);
}

#[test]
fn escapes_are_removed_and_the_text_is_kept() {
    for (input, expected) in [
        ("\x1b[1m\x1b[31mred\x1b(B\x1b[0m\x1b[", "red"),
        ("\x1b]8;;file:///a\x1b\\link\x1b]8;;\x07!", "link!"),
        ("\x1b_bk;t=1767323045000\x07Buildkite", "Buildkite"),
        ("\x1b[32m9\t本 ✓ é\r\n😀\x1b[0m", "9\t本 ✓ é\r\n😀"),
        ("\x00\x005\u{a0}µs", "5 µs"),
    ] {
        assert_eq!(plain_text(input.as_bytes()), expected);
    }
}

#[test]
fn invalid_bytes_are_replaced_and_lose_no_line() {
    let lines = texts(b"caf\xe9\n\x1b[1m\xff!\nnext");
    assert_eq!(lines, ["caf\u{fffd}", "\u{fffd}!", "next"]);
}

#[test]
fn prefixes_are_removed_and_indentation_is_kept() {
    for (prefix, rank) in [
        ("2026-01-02T03:04:05.123456789Z ", None),
        (
            "[pod/train-0/main] 2026-01-02T03:04:05.123456789+01:00 ",
            None,
        ),
        ("2026-01-02T03:04:05.1Z stderr F ", None),
        ("2026-01-02T03:04:05.123456Z 01E ", None),
        ("test (a, b)\tRun it\t2026-01-02T03:04:05.1234567Z ", None),
        ("[2026-01-02T03:04:05.123Z] ", None),
        ("03:04:05 ", None),
        ("2026-01-02 03:04:05,123 INFO ", None),
        ("Jan  2 03:04:05 gpu-1 train.sh[4242]: ", None),
        ("2026-01-02T03:04:05+0000 gpu-1 train[4242]: ", None),
        ("[   12.345678] gpu-1 train[4242]: ", None),
        ("trainer-1  | ", None),
        ("#12 0.345 ", None),
        ("\x1b[36m(Worker pid=77, ip=10.0.0.1)\x1b[0m ", None),
        (" 3: ", Some(3)),
        ("[rank3]: ", Some(3)),
        ("[1,3]<stderr>: ", Some(3)),
        ("[3] ", Some(3)),
        (
            "2026-01-02T03:04:05Z stdout F 0: [default1]:[rank3]: ",
            Some(3),
        ),
    ] {
        let lines = read(format!("{prefix}    #0 main\n{}\n", prefix.trim_end()));
        let stream = lines[0].1;
        let expected = ["    #0 main", ""].map(|text| (text.to_owned(), stream, rank));
        assert_eq!(lines, expected, "{prefix:?}");
    }
}

#[test]
fn tool_output_that_resembles_a_prefix_is_unchanged() {
    for line in [
        "#1  0x00005555555554e0 in main (c=2) at bug.c:18",
        "9\tint step(int i){return i|2;}",
        "[Switching to Thread 0x7ffff75d06c0 (LWP 20966)]",
        "(gdb) bt",
        "bug.c:17:50: runtime error: signed integer overflow",
        "0x7b78f9be0020 is located 0 bytes after 16-byte region",
    ] {
        assert_eq!(read(line), [(line.to_owned(), 0, None)]);
    }
    assert_eq!(
        texts("03:04:05 CUDA Exception: Warp"),
        ["CUDA Exception: Warp"]
    );
}

#[test]
fn a_line_after_a_carriage_return_keeps_its_writer() {
    let lines = read("[rank0]: a\n[rank1]: 10%\rb\n[rank0]: c\nd\n");
    let streams: Vec<u64> = lines.iter().map(|line| line.1).collect();
    assert_ne!(streams[0], streams[1]);
    assert_eq!(streams, [streams[0], streams[1], streams[1], streams[0], 0]);
}

#[test]
fn lines_that_a_runtime_split_are_joined() {
    let cri = "2026-01-02T03:04:05Z stderr P one \n2026-01-02T03:04:05Z stdout F other\n\
               2026-01-02T03:04:05Z stderr F line\n";
    let docker = r#"{"log":"\u001b[1mone ","stream":"stderr"}
{"log":"other\r\n","stream":"stdout"}
{"log":"line\n","stream":"stderr"}"#;
    assert_eq!(texts(cri), ["other", "one line"]);
    assert_eq!(texts(docker), ["other", "one line"]);
}

#[test]
fn a_long_line_keeps_both_ends() {
    let lines = texts(format!("start{}end\nnext", "x".repeat(10 * MAX_LINE_BYTES)));
    assert_eq!(lines[0].len(), MAX_LINE_BYTES);
    assert!(lines[0].starts_with("startx") && lines[0].ends_with("xend"));
    assert_eq!(lines[1], "next");
}
