//! Text in DRBD's configuration syntax, as `drbdsetup show` and `drbdadm dump` print it in both 8.4 and 9.

pub struct Settings(pub String);

impl Settings {
    /// The value of each `KEY VALUE;`, in whichever sections it stands.
    pub fn values<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.lines().filter_map(move |line| {
            let (name, rest) = line.trim().split_once(char::is_whitespace)?;
            let value = rest.split_once(';').filter(|_| name == key)?.0;
            Some(value.trim().trim_matches('"'))
        })
    }

    /// Whether the key is there, and always with a good value.
    pub fn all(&self, key: &str, is_good: impl Fn(&str) -> bool) -> bool {
        self.values(key).next().is_some() && self.values(key).all(is_good)
    }
}

/// A rate such as `20480k` or `20M`, in KiB/s.
pub fn kibibytes(rate: &str) -> Option<u64> {
    let number = rate.trim_end_matches(char::is_alphabetic);
    let shift = match &*rate[number.len()..].to_ascii_lowercase() {
        "" | "k" => 0,
        "m" => 10,
        "g" => 20,
        _ => return None,
    };
    number.parse::<u32>().ok().map(|number| u64::from(number) << shift)
}
