//! An amount of data, as options and tables write it.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

const UNITS: [(char, u64); 3] = [('G', 1 << 30), ('M', 1 << 20), ('K', 1 << 10)];

/// Bytes, and at least one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let scaled = UNITS.into_iter().find_map(|(letter, unit)| Some((text.strip_suffix(letter)?, unit)));
        let (number, unit) = scaled.unwrap_or((text, 1));
        let bytes = (crate::positive(number)? * unit as f64) as u64;
        ensure!(bytes > 0, "it must be at least one byte");
        Ok(Self(bytes))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match UNITS.into_iter().find(|&(_, unit)| self.0.is_multiple_of(unit)) {
            Some((letter, unit)) => write!(f, "{} {letter}iB", self.0 / unit),
            None => write!(f, "{} B", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_binary_and_optional() {
        for (text, shown) in [("512", "512 B"), ("4096", "4 KiB"), ("10M", "10 MiB"), ("2.5G", "2560 MiB")] {
            assert_eq!(text.parse::<Size>().unwrap().to_string(), shown);
        }
        for wrong in ["", "K", "0", "0.1", "-4K", "4T"] {
            assert!(wrong.parse::<Size>().is_err(), "{wrong:?} passed");
        }
    }
}
