//! The tokens of MLIR's text.

use std::borrow::Cow;

use super::{Parser, Result};
use crate::diagnostics::Diagnostic;
use crate::limits;

/// MLIR's time to read a number is quadratic in its digits. The exact value of an f64 has fewer than this.
const MAX_DIGITS: usize = 1200;

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$')
}

/// Written without branches or tables, so that it is vectorised: a model's weights pass through here.
pub fn decode_hex(digits: &[u8]) -> Option<Vec<u8>> {
    let is_digit = |byte: u8| (byte.wrapping_sub(b'0') < 10) | ((byte | 0x20).wrapping_sub(b'a') < 6);
    let (pairs, []) = digits.as_chunks() else { return None };
    let decode = |&pair: &[u8; 2]| {
        let both = u16::from_le_bytes(pair);
        let values = (both & 0x0F0F) + 9 * (both >> 6 & 0x0101);
        (values << 4 | values >> 8) as u8
    };
    digits.iter().fold(true, |valid, &byte| valid & is_digit(byte)).then(|| pairs.iter().map(decode).collect())
}

impl<'s> Parser<'s> {
    pub(super) fn rest(&self) -> &'s str {
        &self.text[self.at..]
    }

    /// The offset of the next token.
    pub(super) fn next_offset(&self) -> usize {
        let mut at = self.at;
        loop {
            match self.text.as_bytes()[at..] {
                [b' ' | b'\n' | b'\t' | b'\r', ..] => at += 1,
                [b'/', b'/', ..] => at += self.text[at..].find(['\n', '\r']).unwrap_or(self.text.len() - at),
                _ => return at,
            }
        }
    }

    /// Moves to the next token and gives its offset.
    pub(super) fn token_start(&mut self) -> usize {
        self.at = self.next_offset();
        self.at
    }

    /// The first byte of the next token.
    pub(super) fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.next_offset()).copied()
    }

    /// Whether `token` is next. One that ends in a letter is not the start of a longer word.
    pub(super) fn sees(&self, token: &str) -> bool {
        self.text.as_bytes()[self.next_offset()..].strip_prefix(token.as_bytes()).is_some_and(|rest| {
            !(token.ends_with(|last: char| last.is_ascii_alphanumeric())
                && rest.first().copied().is_some_and(is_word_byte))
        })
    }

    pub(super) fn eat(&mut self, token: &str) -> bool {
        let found = self.sees(token);
        if found {
            self.at = self.next_offset() + token.len();
        }
        found
    }

    /// Takes all of `tokens` or none.
    pub(super) fn eat_all(&mut self, tokens: &[&str]) -> bool {
        let start = self.at;
        let found = tokens.iter().all(|token| self.eat(token));
        if !found {
            self.at = start;
        }
        found
    }

    pub(super) fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub(super) fn expected(&self, what: &str) -> Diagnostic {
        let start = self.next_offset();
        let Some(first) = self.text[start..].chars().next() else {
            let end = self.text.trim_end().len();
            return Diagnostic::new(format!("expected {what}, found the end of the file"))
                .at_span(&self.source, end..end);
        };
        let after = start + first.len_utf8();
        let is_name = first.is_ascii_alphanumeric() || "%@#!^_".contains(first);
        let end = after + self.text[after..].bytes().take(40).take_while(|&byte| is_name && is_word_byte(byte)).count();
        let found = self.text[start..end].replace(char::is_control, "\u{FFFD}");
        Diagnostic::new(format!("expected {what}, found `{found}`")).at_span(&self.source, start..end)
    }

    /// An error at the text from `start` to here.
    pub(super) fn error_since(&self, start: usize, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(message).at_span(&self.source, start..self.at.max(start))
    }

    pub(super) fn take_while(&mut self, accept: impl Fn(u8) -> bool) -> &'s str {
        let start = self.at;
        self.at += self.rest().bytes().take_while(|&byte| accept(byte)).count();
        &self.text[start..self.at]
    }

    pub(super) fn word(&mut self, what: &str) -> Result<&'s str> {
        if !self.peek().is_some_and(|byte| byte.is_ascii_alphabetic() || byte == b'_') {
            return Err(self.expected(what));
        }
        self.token_start();
        Ok(self.take_while(is_word_byte))
    }

    /// A name with its sigil, such as `%arg0` or `#loc3`.
    pub(super) fn name(&mut self, sigil: u8, what: &str) -> Result<&'s str> {
        let start = self.token_start();
        if self.peek() == Some(sigil) {
            self.at += 1;
            if !self.take_while(|byte| is_word_byte(byte) || byte == b'-').is_empty() {
                return Ok(&self.text[start..self.at]);
            }
        }
        self.at = start;
        Err(self.expected(what))
    }

    /// The text of an integer or a float.
    pub(super) fn number(&mut self) -> Result<&'s str> {
        let start = self.token_start();
        self.at += usize::from(self.rest().starts_with('-'));
        if self.rest().starts_with("0x") {
            self.at += 2;
            self.take_while(|byte| byte.is_ascii_hexdigit());
        } else if self.take_while(|byte| byte.is_ascii_digit()).is_empty() {
            self.at = start;
            return Err(self.expected("a number"));
        } else {
            if self.rest().starts_with('.') {
                self.at += 1;
                self.take_while(|byte| byte.is_ascii_digit());
            }
            if let [b'e' | b'E', b'+' | b'-' | b'0'..=b'9', ..] = self.rest().as_bytes() {
                self.at += 2;
                self.take_while(|byte| byte.is_ascii_digit());
            }
        }
        if self.at - start > MAX_DIGITS {
            return Err(
                self.error_since(start, format!("a number has more than {MAX_DIGITS} digits, which is the limit"))
            );
        }
        Ok(&self.text[start..self.at])
    }

    pub(super) fn integer(&mut self) -> Result<i64> {
        let start = self.token_start();
        self.number()?.parse().map_err(|_| self.error_since(start, "expected an integer that fits 64 bits"))
    }

    pub(super) fn float(&mut self) -> Result<f64> {
        let start = self.token_start();
        let text = self.number()?;
        let value = match text.strip_prefix("0x") {
            Some(bits) => u64::from_str_radix(bits, 16).ok().map(f64::from_bits),
            None => text.parse().ok(),
        };
        value.ok_or_else(|| self.error_since(start, "expected a float"))
    }

    /// What stands between a string's quotes, with its escapes.
    pub(super) fn raw_string(&mut self) -> Result<&'s str> {
        let start = self.token_start();
        self.expect("\"")?;
        loop {
            let Some(length) = self.rest().find('"') else {
                return Err(self.error_since(start, "this string never ends"));
            };
            self.at += length + 1;
            let content = &self.text[start + 1..self.at - 1];
            if (content.len() - content.trim_end_matches('\\').len()).is_multiple_of(2) {
                return Ok(content);
            }
        }
    }

    pub(super) fn string_bytes(&mut self) -> Result<Vec<u8>> {
        let start = self.token_start();
        let mut rest = self.raw_string()?.as_bytes();
        let mut bytes = Vec::with_capacity(rest.len());
        loop {
            let (byte, length) = match *rest {
                [] => return Ok(bytes),
                [b'\n', ..] => return Err(self.error_since(start, "this string does not end on its line")),
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', escaped @ (b'"' | b'\\'), ..] => (escaped, 2),
                [b'\\', ..] => match rest.get(1..3).and_then(decode_hex) {
                    Some(decoded) => (decoded[0], 3),
                    None => return Err(self.error_since(start, "this string has an unknown escape")),
                },
                [byte, ..] => (byte, 1),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
    }

    /// A word, or a string in quotes.
    pub(super) fn word_or_string(&mut self, what: &str) -> Result<Cow<'s, str>> {
        if self.sees("\"") {
            return Ok(String::from_utf8_lossy(&self.string_bytes()?).into_owned().into());
        }
        self.word(what).map(Cow::Borrowed)
    }

    /// `@name`, without the `@`.
    pub(super) fn symbol(&mut self) -> Result<Cow<'s, str>> {
        self.expect("@")?;
        self.word_or_string("a symbol's name")
    }

    /// Skips the next opening bracket, and everything up to the matching closing one.
    pub(super) fn skip_brackets(&mut self) -> Result<()> {
        let start = self.token_start();
        let mut depth = 0usize;
        loop {
            match self.rest().as_bytes() {
                [] => return Err(self.error_since(start, "this bracket is never closed")),
                [b'"', ..] => drop(self.raw_string()?),
                [b'-', b'>', ..] => self.at += 2,
                [b'<' | b'(' | b'[' | b'{', ..] => (self.at, depth) = (self.at + 1, depth + 1),
                [b'>' | b')' | b']' | b'}', ..] => (self.at, depth) = (self.at + 1, depth.saturating_sub(1)),
                _ => self.at = self.text.ceil_char_boundary(self.at + 1),
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }

    /// One or more items with commas between them.
    pub(super) fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of items between the two characters of `brackets`.
    pub(super) fn list<T>(&mut self, brackets: &str, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let (open, close) = brackets.split_at(1);
        self.expect(open)?;
        let items = if self.sees(close) { Vec::new() } else { self.nested(|parser| parser.separated(item))? };
        if self.eat(close) { Ok(items) } else { Err(self.expected(&format!("`,` or `{close}`"))) }
    }

    /// Runs `parse` one level down. All recursion goes through here, which limits its depth.
    pub(super) fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= limits::NESTING {
            return Err(self.error_since(self.at.saturating_sub(1), limits::too_deep()));
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }
}
