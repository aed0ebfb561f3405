//! Reads `[aws]`, `[azure]` or `[gcp]`.
//!
//! ZeroFS drops the keys it does not know, so working files may have some. But a misspelt `endpoint` sends requests to
//! the provider's own servers, and a misspelt credential falls back on the machine's identity. An unknown key that
//! looks like a failed attempt at one of those is therefore an error, and any other gets a notice.

use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::AzureConfigKey;
use object_store::gcp::GoogleConfigKey;

use crate::document::Node;
use crate::error::ConfigError;
use crate::storage::{BucketConfig, Provider, Setting};
use crate::substitute::{self, Env};

pub(crate) fn read(
    root: &Node,
    env: Env,
    bucket: &mut BucketConfig,
    notices: &mut Vec<String>,
) -> Result<(), ConfigError> {
    let provider = bucket.provider;
    let Some(section) = provider.section().and_then(|name| root.get(name)) else { return Ok(()) };
    let given: Vec<_> = section.entries()?.filter_map(|(name, _)| canonical(provider, name)).collect();
    let is_given = |name: &str| canonical(provider, name).is_some_and(|key| given.contains(&key));

    for (name, node) in section.entries()? {
        let Some(key) = canonical(provider, name) else {
            let value = substitute::expand(node.string()?, env).unwrap_or_default();
            match intended(provider, name, &value).filter(|intended| !is_given(intended)) {
                Some(key) => return Err(node.invalid_key(&format!("is not a known setting; did you mean {key}?"))),
                None => notices.push(format!("{} has no effect: it is not a known setting", node.path())),
            }
            continue;
        };
        let value = substitute::confidential_text(&node, env)?;
        if let Some(earlier) = bucket.settings.iter().find(|other| other.key == key && other.value.expose() != value) {
            return Err(node.invalid_key(&format!("contradicts {}, which is another name for it", earlier.name)));
        }
        let is_conditional_put = key == AmazonS3ConfigKey::ConditionalPut.as_ref();
        let is_redis = is_conditional_put && (value.starts_with("redis://") || value.starts_with("rediss://"));
        if is_conditional_put && !is_redis && !matches!(value.trim(), "etag" | "disabled") {
            return Err(node.invalid("must be etag, or a URL that starts with redis:// or rediss://"));
        }
        let setting = Setting { name: node.path().to_owned(), key, value: value.into(), at: node.at() };
        if is_redis {
            bucket.redis = Some(Box::new(setting));
        } else {
            bucket.settings.push(setting);
        }
    }
    Ok(())
}

/// The preferred spelling of a key that `object_store` knows, with or without the provider's prefix.
fn canonical(provider: Provider, name: &str) -> Option<String> {
    fn parse<Key: std::str::FromStr + AsRef<str>>(prefix: &str, name: &str) -> Option<String> {
        let name = name.to_lowercase();
        let key: Key = format!("{prefix}{name}").parse().or_else(|_| name.parse()).ok()?;
        Some(key.as_ref().to_owned())
    }
    match provider {
        Provider::S3 => parse::<AmazonS3ConfigKey>("aws_", name),
        Provider::Gcs => parse::<GoogleConfigKey>("google_", name),
        Provider::Azure => parse::<AzureConfigKey>("azure_", name),
        Provider::Memory | Provider::Directory => None,
    }
}

/// The keys that decide where requests go, in whose name, and how writers are fenced. The endpoint comes first.
fn vital_keys(provider: Provider) -> &'static [&'static str] {
    match provider {
        Provider::S3 => &[
            "endpoint",
            "endpoint_url",
            "access_key_id",
            "secret_access_key",
            "session_token",
            "role_arn",
            "region",
            "default_region",
            "allow_http",
            "conditional_put",
        ],
        Provider::Gcs => &["base_url", "service_account", "service_account_key", "application_credentials"],
        Provider::Azure => &[
            "endpoint",
            "storage_endpoint",
            "storage_account_name",
            "storage_account_key",
            "storage_sas_token",
            "client_id",
            "client_secret",
            "tenant_id",
            "allow_http",
        ],
        Provider::Memory | Provider::Directory => &[],
    }
}

/// The vital key that an unknown one was probably meant to be.
fn intended(provider: Provider, name: &str, value: &str) -> Option<&'static str> {
    let (keys, name) = (vital_keys(provider), name.to_lowercase());
    let bare = ["aws_", "azure_", "google_"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(&name);
    let misspelt = (keys.iter().map(|key| (strsim::osa_distance(key, bare), *key)))
        .filter(|(slips, key)| *slips <= 1 + key.len() / 8)
        .min()
        .map(|(_, key)| key);
    // As `secret_key` is of `secret_access_key`.
    let shortened = |key: &&str| bare.split(['_', '-']).all(|word| key.split('_').any(|known| known == word));
    let by_value = || match value.split_once("://")?.0 {
        "http" | "https" => keys.first().copied(),
        "redis" | "rediss" if provider == Provider::S3 => Some("conditional_put"),
        _ => None,
    };
    misspelt.or_else(by_value).or_else(|| keys.iter().copied().find(shortened))
}
