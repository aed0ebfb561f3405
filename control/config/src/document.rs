//! Typed access to parsed TOML, with errors that give a position and a key but never a value.
//!
//! This stands in for a serde derive, whose errors quote what they reject ("invalid type: integer `12345678`").

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::error::{ConfigError, Location, last_line};
use crate::schema;

/// Longer keys are cut short in messages.
const MAX_SHOWN_KEY_CHARS: usize = 48;

pub(crate) struct Document<'a> {
    text: &'a str,
    root: DeValue<'a>,
}

impl<'a> Document<'a> {
    pub fn parse(text: &'a str) -> Result<Self, ConfigError> {
        let root = DeTable::parse(text).map_err(|error| syntax_error(text, &error))?;
        Ok(Self { text, root: DeValue::Table(root.into_inner()) })
    }

    pub fn root(&self) -> Node<'_> {
        Node { text: self.text, path: String::new(), key_offset: 0, offset: 0, value: &self.root }
    }
}

/// The parser's error is not kept as the cause, because it prints the source line.
fn syntax_error(text: &str, error: &toml::de::Error) -> ConfigError {
    let offset = error.span().map_or(0, |span| span.start);
    let before = &text[..text.floor_char_boundary(offset)];
    // On a line that does not parse, what precedes `=` may be a pasted secret, so only known keys are repeated.
    let key = last_line(before).split_once('=').map(|(key, _)| key.trim()).filter(|key| schema::has_key(key));
    let place = key.map(|key| format!(" in the value of {key}")).unwrap_or_default();
    ConfigError::Invalid { at: Location::after(before), message: format!("invalid TOML{place}: {}", error.message()) }
}

/// A value, with its dotted key and its place in the text.
pub(crate) struct Node<'a> {
    text: &'a str,
    path: String,
    key_offset: usize,
    offset: usize,
    value: &'a DeValue<'a>,
}

impl<'a> Node<'a> {
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Where the key is.
    pub fn at(&self) -> Location {
        self.location(self.key_offset)
    }

    /// The value at a dotted path below this one.
    pub fn get(&self, path: &str) -> Option<Self> {
        let (name, rest) = path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)));
        let (_, child) = self.entries().ok()?.find(|(key, _)| *key == name)?;
        match rest {
            Some(rest) => child.get(rest),
            None => Some(child),
        }
    }

    pub fn require(&self, path: &str) -> Result<Self, ConfigError> {
        self.get(path).ok_or_else(|| ConfigError::Invalid {
            at: self.location(self.key_offset),
            message: format!("{} is required but missing", self.path_of(path)),
        })
    }

    /// The keys and values of a table, in the order of the file.
    pub fn entries(&self) -> Result<impl Iterator<Item = (&'a str, Self)>, ConfigError> {
        let table = self.value.as_table().ok_or_else(|| self.wrong_type("a section"))?;
        Ok(table.iter().map(|(key, value)| {
            let name: &str = key.get_ref();
            (name, self.child(self.path_of(name), key.span().start, value))
        }))
    }

    pub fn allow_only(&self, keys: &[&str]) -> Result<(), ConfigError> {
        match self.entries()?.find(|(key, _)| !keys.contains(key)) {
            Some((_, node)) => Err(node.unknown_among(keys)),
            None => Ok(()),
        }
    }

    pub fn unknown_among(&self, keys: &[&str]) -> ConfigError {
        self.invalid_key(&format!("is not a known setting; expected one of {}", keys.join(", ")))
    }

    pub fn items(&self) -> Result<impl Iterator<Item = Self>, ConfigError> {
        let array = self.value.as_array().ok_or_else(|| self.wrong_type("a list in square brackets"))?;
        Ok(array.iter().map(|item| self.child(self.path.clone(), self.key_offset, item)))
    }

    pub fn string(&self) -> Result<&'a str, ConfigError> {
        self.value.as_str().ok_or_else(|| self.wrong_type("a string in quotes"))
    }

    pub fn boolean(&self) -> Result<bool, ConfigError> {
        self.value.as_bool().ok_or_else(|| self.wrong_type("true or false, without quotes"))
    }

    pub fn whole_number(&self) -> Result<u64, ConfigError> {
        let integer = self.value.as_integer().ok_or_else(|| self.wrong_type("a whole number"))?;
        u64::from_str_radix(integer.as_str(), integer.radix()).map_err(|_| self.invalid("is negative or too large"))
    }

    /// A number, written with or without a decimal point.
    pub fn number(&self) -> Result<f64, ConfigError> {
        let number = match self.value {
            DeValue::Float(float) => float.as_str().parse().ok(),
            DeValue::Integer(integer) => i64::from_str_radix(integer.as_str(), integer.radix()).ok().map(|n| n as f64),
            _ => return Err(self.wrong_type("a number, without quotes or a unit")),
        };
        number.filter(|number| number.is_finite()).ok_or_else(|| self.invalid("must be a finite number"))
    }

    /// An error at the value. `predicate` completes a sentence that starts with the key.
    pub fn invalid(&self, predicate: &str) -> ConfigError {
        ConfigError::Invalid { at: self.location(self.offset), message: format!("{} {predicate}", self.path) }
    }

    /// Like [`Self::invalid`], but at the key.
    pub fn invalid_key(&self, predicate: &str) -> ConfigError {
        ConfigError::Invalid { at: self.location(self.key_offset), message: format!("{} {predicate}", self.path) }
    }

    fn wrong_type(&self, expected: &str) -> ConfigError {
        self.invalid(&format!("must be {expected} (found a TOML {})", self.value.type_str()))
    }

    fn child(&self, path: String, key_offset: usize, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self { text: self.text, path, key_offset, offset: value.span().start, value: value.get_ref() }
    }

    /// A quoted key can hold anything, so it is escaped: a message stays one line and cannot drive a terminal.
    fn path_of(&self, name: &str) -> String {
        let name: String = name.chars().take(MAX_SHOWN_KEY_CHARS).flat_map(char::escape_debug).collect();
        if self.path.is_empty() { name } else { format!("{}.{name}", self.path) }
    }

    fn location(&self, offset: usize) -> Location {
        Location::after(&self.text[..offset])
    }
}
