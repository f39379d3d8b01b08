//! Takes over the terminal, and gives it back as it was.

use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;
use std::{env, panic, process};

use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::terminal::{
    Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen, LeaveAlternateScreen,
};
use ratatui::crossterm::{cursor, execute};
use ratatui::layout::Rect;
use ratatui::{TerminalOptions, Viewport};
use rustix::termios::{self, InputModes, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

use crate::sync::Lock;

/// For a terminal that does not know its size, such as a serial console.
const USUAL_SIZE: Rect = Rect::new(0, 0, 80, 24);
/// Bounds the memory of the two buffers.
const MOST_CELLS_EACH_WAY: u16 = 1000;

/// The terminal's own modes, while `top` has changed them. The panic hook needs them too.
static SAVED_MODES: Mutex<Option<Termios>> = Mutex::new(None);

pub(super) fn can_draw() -> bool {
    let is_dumb = env::var_os("TERM").is_some_and(|name| name == "dumb");
    io::stdin().is_terminal() && io::stdout().is_terminal() && !is_dumb && is_in_foreground()
}

/// A terminal that is not this session's has no background.
pub(super) fn is_in_foreground() -> bool {
    let foreground = termios::tcgetpgrp(io::stdin()).ok();
    foreground.is_none_or(|group| group == rustix::process::getpgrp())
}

/// After a panic on any thread, gives the terminal back before the message is printed, and exits.
pub(super) fn restore_on_panic() {
    let print_message = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        restore();
        print_message(panic);
        process::exit(101);
    }));
}

fn restore() {
    if let Some(modes) = SAVED_MODES.locked().take() {
        // These fail if the terminal has hung up, and then nothing is left to restore.
        let _ = execute!(
            io::stdout(),
            Clear(ClearType::All),
            EnableLineWrap,
            LeaveAlternateScreen,
            cursor::Show
        );
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes);
    }
}

/// Collects a frame, which is then written at once. It cannot fail, so ratatui prints no error
/// when it is dropped after a hang-up.
#[derive(Default)]
struct FrameWriter(Vec<u8>);

impl Write for FrameWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let saved_modes = SAVED_MODES.locked();
        if saved_modes.is_some() {
            let mut stdout = io::stdout().lock();
            let _ = stdout.write_all(&self.0).and_then(|()| stdout.flush());
        }
        self.0.clear();
        Ok(())
    }
}

/// The terminal is given back when this is dropped.
pub(super) struct FullScreen {
    /// `None` if the next frame must be drawn whole.
    drawn: Option<ratatui::Terminal<CrosstermBackend<FrameWriter>>>,
}

impl FullScreen {
    pub fn enter() -> io::Result<Self> {
        *SAVED_MODES.locked() = Some(termios::tcgetattr(io::stdin())?);
        let mut screen = Self { drawn: None };
        screen.set_up()?;
        Ok(screen)
    }

    /// Also for use after a stop, during which a shell sets its own modes. Ctrl-C and Ctrl-Z still
    /// send their signals.
    pub fn set_up(&mut self) -> io::Result<()> {
        self.drawn = None;
        let mut modes = termios::tcgetattr(io::stdin())?;
        modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        // Ctrl-S would block the drawing, and with it the way out.
        modes.input_modes -= InputModes::IXON;
        modes.special_codes[SpecialCodeIndex::VMIN] = 1;
        modes.special_codes[SpecialCodeIndex::VTIME] = 0;
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
        execute!(
            io::stdout(),
            EnterAlternateScreen,
            DisableLineWrap,
            cursor::Hide
        )
    }

    pub fn forget_what_is_drawn(&mut self) {
        self.drawn = None;
    }

    pub fn draw(&mut self, fill: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        let area = area()?;
        self.drawn.take_if(|drawn| drawn.get_frame().area() != area);
        let terminal = match &mut self.drawn {
            Some(terminal) => terminal,
            None => {
                let mut backend = CrosstermBackend::new(FrameWriter::default());
                ratatui::crossterm::queue!(backend, Clear(ClearType::All))?;
                let viewport = Viewport::Fixed(area);
                let options = TerminalOptions { viewport };
                (self.drawn).insert(ratatui::Terminal::with_options(backend, options)?)
            }
        };
        terminal.draw(|frame| fill(frame.buffer_mut())).map(drop)
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        restore();
    }
}

fn area() -> io::Result<Rect> {
    let size = termios::tcgetwinsize(io::stdout())?;
    let [width, height] = [size.ws_col, size.ws_row].map(|it| it.min(MOST_CELLS_EACH_WAY));
    let area = Rect::new(0, 0, width, height);
    Ok(if area.is_empty() { USUAL_SIZE } else { area })
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Read;
    use std::process::Command;
    use std::thread;

    use rustix::pty::{self, OpenptFlags};

    use super::*;

    const IN_CHILD: &str = "VRAMSCOPE_TEST_PANICS";

    /// The test runs itself again on a terminal, and panics there.
    #[test]
    fn a_panic_gives_the_terminal_back_before_its_message() {
        if env::var_os(IN_CHILD).is_some() {
            restore_on_panic();
            let _screen = FullScreen::enter().unwrap();
            let _ = thread::spawn(|| panic!("the cause")).join();
            process::abort();
        }
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let mut outside = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&outside).unwrap();
        let name = pty::ptsname(&outside, []).unwrap();
        let open_flags = rustix::fs::OFlags::from(flags);
        let inside = rustix::fs::open(name, open_flags, rustix::fs::Mode::empty()).unwrap();
        let modes = || format!("{:?}", termios::tcgetattr(&inside).unwrap());
        let before = modes();
        let status = Command::new(env::current_exe().unwrap())
            .args(["--nocapture", "a_panic_gives_the_terminal_back"])
            .envs([(IN_CHILD, "1"), ("RUST_BACKTRACE", "0")])
            .stdin(inside.try_clone().unwrap())
            .stdout(inside.try_clone().unwrap())
            .stderr(inside.try_clone().unwrap())
            .status();
        assert_eq!((status.unwrap().code(), modes()), (Some(101), before));
        drop(inside);
        let mut written = Vec::new();
        // The end of a terminal's output is an error.
        outside.read_to_end(&mut written).unwrap_err();
        let written = String::from_utf8(written).unwrap();
        let places = ["\x1b[?1049h", "\x1b[?1049l", "the cause"].map(|it| written.find(it));
        assert!(places[0].is_some() && places.is_sorted(), "{written:?}");
    }
}
