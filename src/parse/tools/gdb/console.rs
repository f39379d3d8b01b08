//! Recognises the lines of gdb's console output that matter for a report.

use crate::parse::lines::scan;

#[derive(Clone, Copy)]
pub(super) enum ConsoleLine<'a> {
    /// The depth and text of a possible frame. The text is parsed after its wrapped lines arrive.
    Frame(usize, &'a str),
    /// The thread that hit a breakpoint, and the text of its frame.
    BreakpointHit(Option<u32>, &'a str),
    /// The thread that received a signal, and a name such as `SIGSEGV, Segmentation fault`.
    Signal(Option<u32>, &'a str),
    /// The name of the signal that terminated the program.
    FatalSignal(&'a str),
    /// The whole line, which is the finding's heading.
    CudaException(&'a str),
    /// A line of detail about a CUDA exception.
    CudaDetail(&'a str),
    ThreadHeading(u32),
    CurrentThread(u32),
    /// How the program exited.
    Exit(&'a str),
    /// A line that only shows that gdb is running.
    Other,
}

pub(super) fn parse(text: &str) -> Option<ConsoleLine<'_>> {
    const CUDA_DETAILS: [&str; 3] = [
        "The exception was triggered ",
        "[Switching focus to CUDA",
        "[Current focus set to CUDA",
    ];
    let text = text.trim_start();
    let thread = text.strip_prefix("Thread ").and_then(scan::number);
    // Frames are checked first, since their arguments may quote any of the other lines.
    if text.starts_with('#') {
        let (depth, text) = scan::numbered_frames(text).next()?;
        Some(ConsoleLine::Frame(depth, text))
    } else if let Some(frame) = breakpoint_frame(text) {
        Some(ConsoleLine::BreakpointHit(thread, frame))
    } else if let Some(name) = scan::after(text, " signal ")
        && scan::starts_with_any(name, &["SIG", "CUDA_"])
    {
        signal(text.strip_suffix(name)?, thread, name.trim_end_matches('.'))
    } else if text.starts_with("CUDA Exception: ") {
        Some(ConsoleLine::CudaException(text))
    } else if scan::starts_with_any(text, &CUDA_DETAILS) {
        Some(ConsoleLine::CudaDetail(text.trim_matches(['[', ']'])))
    } else if let Some(thread) = thread.filter(|_| text.ends_with("):")) {
        Some(ConsoleLine::ThreadHeading(thread))
    } else if let Some(rest) = text.strip_prefix("[Current thread is ") {
        scan::number(rest).map(ConsoleLine::CurrentThread)
    } else if let Some(rest) = scan::after(text, "[Inferior ") {
        scan::after(rest, ") ").map(|how| ConsoleLine::Exit(how.trim_end_matches(']')))
    } else if text.starts_with("[Thread debugging using ")
        || text.starts_with("Breakpoint ") && text.contains(" at 0x")
    {
        Some(ConsoleLine::Other)
    } else {
        // A frame may follow the program's output on one line. Require gdb's padding or an address.
        let mut frames = scan::numbered_frames(text);
        let (depth, text) = frames.find(|(_, text)| scan::starts_with_any(text, &[" ", "0x"]))?;
        Some(ConsoleLine::Frame(depth, text))
    }
}

/// `before` is the text before the signal's name. Programs log signals too, in other words.
fn signal<'a>(before: &str, thread: Option<u32>, name: &'a str) -> Option<ConsoleLine<'a>> {
    if before.ends_with("Program terminated with signal ") {
        return Some(ConsoleLine::FatalSignal(name));
    }
    let is_from_gdb = before.ends_with("Program received signal ")
        || thread.is_some() && before.ends_with(" received signal ");
    is_from_gdb.then_some(ConsoleLine::Signal(thread, name))
}

/// The frame in `Breakpoint 1.1, FRAME`. A line such as `Breakpoint 1 at 0x126c` is not a hit.
fn breakpoint_frame(mut text: &str) -> Option<&str> {
    const NAMES: [&str; 4] = [
        "Breakpoint ",
        "Temporary breakpoint ",
        "Catchpoint ",
        "Temporary catchpoint ",
    ];
    if scan::starts_with_any(text, &["Thread ", "CUDA thread "]) {
        text = scan::after(text, " hit ")?;
    }
    let number = scan::strip_any_prefix(text, &NAMES)?;
    let rest = number.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    if rest.len() == number.len() {
        return None;
    }
    match rest.strip_prefix(" (") {
        Some(caught) => scan::after(caught, "),"),
        None => rest.strip_prefix(','),
    }
}
