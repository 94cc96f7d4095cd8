//! The words of the text form, read and written.

use std::fmt::Write;

use crate::model::{Error, Kind, Result};

/// Reads from a text. Spaces and comments before a word are skipped.
pub(in crate::model) struct Cursor<'a> {
    text: &'a str,
    offset: usize,
}

/// What may follow the first letter of a name that has no quotes.
pub(in crate::model) type Alphabet = fn(char) -> bool;

pub(in crate::model) const IDENTIFIER: Alphabet = |it| it.is_ascii_alphanumeric() || it == '_';
pub(super) const PATH: Alphabet = |it| IDENTIFIER(it) || it == '.' || it == '/';

fn starts_name(letter: char) -> bool {
    letter.is_ascii_alphabetic() || letter == '_'
}

pub(in crate::model) fn write_name(out: &mut String, name: &str, alphabet: Alphabet) {
    if name.starts_with(starts_name) && name.chars().all(alphabet) {
        out.push_str(name);
    } else {
        write_quoted(out, name);
    }
}

pub(super) fn write_quoted(out: &mut String, text: &str) {
    out.push('"');
    for letter in text.chars() {
        match letter {
            '"' | '\\' => out.extend(['\\', letter]),
            '\n' => out.push_str("\\n"),
            _ if letter.is_control() || (letter.is_whitespace() && letter != ' ') => {
                let _ = write!(out, "\\u{{{:x}}}", u32::from(letter));
            }
            _ => out.push(letter),
        }
    }
    out.push('"');
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, offset: 0 }
    }

    /// Where the next word starts.
    pub fn place(&mut self) -> usize {
        loop {
            self.take_while(|it| it.is_ascii_whitespace());
            if !self.text[self.offset..].starts_with('#') {
                return self.offset;
            }
            self.take_while(|it| it != '\n');
        }
    }

    pub fn rest(&mut self) -> &'a str {
        &self.text[self.place()..]
    }

    pub fn eat(&mut self, sign: &str) -> bool {
        let found = self.rest().starts_with(sign);
        self.offset += if found { sign.len() } else { 0 };
        found
    }

    pub fn expect(&mut self, sign: &str) -> Result<()> {
        if self.eat(sign) { Ok(()) } else { self.expected(&format!("'{sign}'")) }
    }

    pub fn keyword(&mut self, word: &str) -> bool {
        self.rest().strip_prefix(word).is_some_and(|it| !it.starts_with(IDENTIFIER))
            && self.eat(word)
    }

    /// The longest run of such letters, which may be empty.
    pub fn word(&mut self, alphabet: Alphabet) -> &'a str {
        self.place();
        self.take_while(alphabet)
    }

    pub fn name(&mut self, alphabet: Alphabet) -> Result<String> {
        match self.rest().chars().next() {
            Some('"') => self.quoted(),
            Some(letter) if starts_name(letter) => Ok(self.word(alphabet).into()),
            _ => self.expected("a name"),
        }
    }

    pub fn quoted(&mut self) -> Result<String> {
        let start = self.place();
        self.expect("\"")?;
        let mut text = String::new();
        loop {
            text.push_str(self.take_while(|it| !matches!(it, '"' | '\\' | '\n')));
            let rest = &self.text[self.offset..];
            let (letter, length) = match rest.as_bytes() {
                [b'"', ..] => break,
                [b'\\', b'n', ..] => (Some('\n'), 2),
                [b'\\', letter @ (b'"' | b'\\'), ..] => (Some(char::from(*letter)), 2),
                [b'\\', b'u', b'{', ..] => {
                    let digits = rest[3..].split_once('}').map_or("", |it| it.0);
                    (
                        u32::from_str_radix(digits, 16).ok().and_then(char::from_u32),
                        digits.len() + 4,
                    )
                }
                [b'\\', ..] => (None, 0),
                _ => return self.fail(start, "this string has no end"),
            };
            let Some(letter) = letter else { return self.fail(self.offset, "unknown escape") };
            text.push(letter);
            self.offset += length;
        }
        self.offset += 1;
        Ok(text)
    }

    pub fn natural(&mut self, most: i64) -> Result<i64> {
        let start = self.place();
        match self.word(|it| it.is_ascii_digit()) {
            "" => self.expected("a whole number"),
            digits => match digits.parse() {
                Ok(number) if number <= most => Ok(number),
                _ => self.fail(start, &format!("this number is above {most}")),
            },
        }
    }

    /// Whether a list with commas, of which `count` items were read, goes on before `close`.
    pub fn goes_on(&mut self, count: usize, close: &str) -> Result<bool> {
        if self.eat(close) {
            return Ok(false);
        }
        if count == 0 || self.eat(",") {
            Ok(true)
        } else {
            self.expected(&format!("',' or '{close}'"))
        }
    }

    pub fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect(open)?;
        let mut items = Vec::new();
        while self.goes_on(items.len(), close)? {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn finish(&mut self) -> Result<()> {
        if self.rest().is_empty() { Ok(()) } else { self.expected("the end") }
    }

    pub fn expected<T>(&mut self, what: &str) -> Result<T> {
        let found = self.rest().chars().next().map_or("the end".into(), |it| format!("{it:?}"));
        self.fail(self.offset, &format!("expected {what}, found {found}"))
    }

    /// Gives a failure the line and column of `place`.
    pub fn locate<T>(&self, place: usize, result: Result<T, impl ToString>) -> Result<T> {
        result.or_else(|error| self.fail(place, &error.to_string()))
    }

    pub fn fail<T>(&self, place: usize, message: &str) -> Result<T> {
        let before = &self.text[..place];
        let line = 1 + before.matches('\n').count();
        let column = 1 + before.chars().rev().take_while(|&it| it != '\n').count();
        Err(Error::new(Kind::Invalid, format!("line {line}, column {column}: {message}")))
    }

    fn take_while(&mut self, belongs: Alphabet) -> &'a str {
        let rest = &self.text[self.offset..];
        let length = rest.find(|it| !belongs(it)).unwrap_or(rest.len());
        self.offset += length;
        &rest[..length]
    }
}
