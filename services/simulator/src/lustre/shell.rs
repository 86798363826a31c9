//! A shell that knows quoting and `&&`, and refuses whatever else a real one would interpret.

use serde::Serialize;

use super::conditions::Server;
use super::filesystem::Filesystem;
use crate::LustreVersion;

pub const ENOENT: u32 = 2;
pub const EEXIST: u32 = 17;
pub const EINVAL: u32 = 22;
const SYNTAX_ERROR: u32 = 2;
const NOT_FOUND: u32 = 127;

#[derive(Default, Serialize)]
pub struct Output {
    pub stdout: String,
    pub stderr: String,
    pub exit: u32,
}

/// A command's non-zero exit, and what it wrote to stderr.
pub struct Failure {
    exit: u32,
    message: String,
    printed: String,
}

impl Failure {
    pub fn new(exit: u32, message: impl Into<String>) -> Self {
        Self { exit, message: message.into(), printed: String::new() }
    }

    pub fn after_printing(self, printed: impl Into<String>) -> Self {
        Self { printed: printed.into(), ..self }
    }

    pub fn usage(command: &str) -> Self {
        Self::new(EINVAL, format!("{command}: invalid arguments"))
    }
}

/// What a command wrote to stdout, or its failure.
pub type Outcome = Result<String, Failure>;

pub struct Shell<'a> {
    pub fs: &'a mut Filesystem,
    pub version: LustreVersion,
    pub server: Server,
    pub input: &'a str,
    pub rejecting: bool,
}

/// Whether the line waits for the end of its stdin.
pub fn reads_input(line: &str) -> bool {
    parse(line)
        .is_ok_and(|commands| commands.iter().any(|it| it.first().is_some_and(|it| it == "dd")))
}

impl Shell<'_> {
    pub fn run(&mut self, line: &str) -> Output {
        let mut stdout = String::new();
        let outcome = parse(line).and_then(|commands| {
            commands.iter().try_for_each(|words| {
                let words: Vec<&str> = words.iter().map(String::as_str).collect();
                stdout += &self.command(&words)?;
                Ok(())
            })
        });
        match outcome {
            Ok(()) => Output { stdout, ..Output::default() },
            Err(Failure { exit, message, printed }) => {
                let stderr = message.lines().map(|line| format!("{line}\n")).collect();
                Output { stdout: stdout + &printed, stderr, exit }
            }
        }
    }

    fn command(&mut self, words: &[&str]) -> Outcome {
        match words {
            ["lctl", arguments @ ..] => self.lctl(arguments),
            ["lfs", arguments @ ..] => self.lfs(arguments),
            ["mkdir", arguments @ ..] => self.mkdir(arguments),
            ["chmod", arguments @ ..] => self.chmod(arguments),
            ["rmdir", arguments @ ..] => self.rmdir(arguments),
            ["rm", arguments @ ..] => self.rm(arguments, usize::MAX),
            ["timeout", arguments @ ..] => self.timeout(arguments),
            ["test", arguments @ ..] => self.test(arguments),
            ["stat", arguments @ ..] => self.stat(arguments),
            ["ls", "-A", path] => self.list(path),
            ["fallocate", arguments @ ..] => self.fallocate(arguments),
            ["id", "-u"] => {
                Ok(if self.fs.conditions.unprivileged { "1000\n" } else { "0\n" }.into())
            }
            ["cat", arguments @ ..] => self.cat(arguments),
            ["dd", arguments @ ..] => self.dd(arguments),
            ["mv", arguments @ ..] => self.mv(arguments),
            ["exportfs", arguments @ ..] => self.exportfs(arguments),
            ["systemctl", arguments @ ..] => self.systemctl(arguments),
            [program, ..] => Err(Failure::new(NOT_FOUND, format!("sh: {program}: not found"))),
            [] => Err(syntax_error("a command is missing")),
        }
    }

    /// Refuses a command that would add something, under the `reject` fault.
    pub fn admit_addition(&self, command: &str) -> Result<(), Failure> {
        if self.rejecting {
            return Err(Failure::new(1, format!("{command}: Operation not permitted")));
        }
        self.as_root(command)
    }

    pub fn as_root(&self, command: &str) -> Result<(), Failure> {
        if self.fs.conditions.unprivileged {
            return Err(Failure::new(1, format!("{command}: Permission denied")));
        }
        Ok(())
    }
}

/// Splits a line into commands, and those into words.
fn parse(line: &str) -> Result<Vec<Vec<String>>, Failure> {
    let mut commands = Vec::new();
    let (mut start, mut quote) = (0, None);
    let mut characters = line.char_indices().peekable();
    while let Some((at, character)) = characters.next() {
        match (quote, character) {
            (Some(open), _) if character == open => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => drop(characters.next()),
            (_, '$' | '`') => return Err(syntax_error("expansion is not supported")),
            (Some(_), _) => {}
            (None, '\'' | '"') => quote = Some(character),
            (None, '&') if characters.next_if(|(_, next)| *next == '&').is_some() => {
                commands.push(&line[start..at]);
                start = at + 2;
            }
            (None, _) if "&|;<>()[]{}*?#\n".contains(character) => {
                return Err(syntax_error(&format!("{character:?} is not quoted")));
            }
            (None, _) => {}
        }
    }
    commands.push(&line[start..]);
    let words = commands.into_iter().map(shlex::split).collect::<Option<_>>();
    words.ok_or_else(|| syntax_error("a quote is not closed"))
}

fn syntax_error(reason: &str) -> Failure {
    Failure::new(SYNTAX_ERROR, format!("sh: syntax error: {reason}"))
}

/// A command's options and operands, as getopt sees them.
pub struct Arguments<'a> {
    command: &'a str,
    options: Vec<(&'a str, &'a str)>,
    pub operands: Vec<&'a str>,
}

impl<'a> Arguments<'a> {
    /// `flags` stand alone, and each of `valued` takes a value. Any other option is refused.
    pub fn parse(
        command: &'a str,
        words: &[&'a str],
        flags: &[&'a str],
        valued: &[&str],
    ) -> Result<Self, Failure> {
        let mut parsed = Self { command, options: Vec::new(), operands: Vec::new() };
        let mut words = words.iter().copied();
        while let Some(word) = words.next() {
            if word == "--" {
                parsed.operands.extend(words.by_ref());
            } else if valued.contains(&word) {
                parsed.options.push((word, words.next().ok_or_else(|| Failure::usage(command))?));
            } else if let Some(option) = word.split_once('=').filter(|(n, _)| valued.contains(n)) {
                parsed.options.push(option);
            } else if flags.contains(&word) {
                parsed.options.push((word, ""));
            } else if let Some(letters) = word.strip_prefix('-') {
                for letter in letters.chars() {
                    let flag = flags.iter().find(|flag| **flag == format!("-{letter}"));
                    parsed.options.push((flag.ok_or_else(|| Failure::usage(command))?, ""));
                }
            } else {
                parsed.operands.push(word);
            }
        }
        Ok(parsed)
    }

    pub fn value(&self, option: &str) -> Option<&'a str> {
        self.options.iter().rfind(|(name, _)| *name == option).map(|(_, value)| *value)
    }

    pub fn has(&self, option: &str) -> bool {
        self.value(option).is_some()
    }

    pub fn required(&self, option: &str) -> Result<&'a str, Failure> {
        self.value(option).ok_or_else(|| Failure::usage(self.command))
    }

    pub fn only_operand(&self) -> Result<&'a str, Failure> {
        match self.operands[..] {
            [operand] => Ok(operand),
            _ => Err(Failure::usage(self.command)),
        }
    }
}
