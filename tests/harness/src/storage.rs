//! Where a site keeps its volume.

use std::collections::BTreeMap;
use std::path::Path;

use crate::PASSWORD;

/// The `[storage]` and `[aws]` sections, as keys and values.
#[derive(Clone, Debug)]
pub struct Storage {
    pub settings: BTreeMap<&'static str, String>,
    pub aws: BTreeMap<&'static str, String>,
}

impl Storage {
    pub fn directory(dir: &Path) -> Self {
        Self::at(format!("file://{}", dir.display()))
    }

    pub fn memory() -> Self {
        Self::at("memory:///".into())
    }

    /// `path` is the bucket and the prefix.
    pub fn s3(endpoint: &str, access_key: &str, secret_key: &str, path: &str) -> Self {
        let aws = [
            ("endpoint", endpoint),
            ("allow_http", "true"),
            ("region", "us-east-1"),
            ("access_key_id", access_key),
            ("secret_access_key", secret_key),
        ];
        Self { aws: aws.map(|(key, value)| (key, value.into())).into(), ..Self::at(format!("s3://{path}")) }
    }

    fn at(url: String) -> Self {
        Self { settings: [("url", url), ("encryption_password", PASSWORD.into())].into(), aws: BTreeMap::new() }
    }

    pub(crate) fn sections(&self) -> String {
        let mut text = String::new();
        for (name, section) in [("storage", &self.settings), ("aws", &self.aws)] {
            if !section.is_empty() {
                text += &format!("[{name}]\n");
                text.extend(section.iter().map(|(key, value)| format!("{key} = {value:?}\n")));
            }
        }
        text
    }
}
