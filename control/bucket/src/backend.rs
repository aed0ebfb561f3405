//! Builds a provider's client from the environment and, on top of that, the configuration file.

use std::io;
use std::str::FromStr;
use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3Key, S3ConditionalPut};
use object_store::azure::{AzureConfigKey as AzureKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as GcsKey};
use object_store::list::PaginatedListStore;
use object_store::memory::InMemory;
use object_store::{ClientConfigKey as ClientKey, ObjectStore, RetryConfig};
use url::Url;
use zf_config::{BucketConfig, Provider, Setting};

use crate::BucketError;
use crate::directory::Directory;
use crate::failure::causes;

/// The client's own limit of 30 s would cut slow transfers short. A key can lengthen it, but not remove it.
const NO_TIMEOUT: &str = "1day";
/// The only settings whose values may span lines.
const DOCUMENT_KEYS: &[&str] = &["google_service_account_key", "proxy_ca_certificate"];

/// A client that tries each request once. Its paths start at the top of the bucket.
#[derive(Clone)]
pub(crate) struct Backend {
    pub store: Arc<dyn ObjectStore>,
    /// `None` in memory.
    pub pages: Option<Arc<dyn PaginatedListStore>>,
    /// Whether a listing can start after a given name.
    pub lists_from_offset: bool,
    /// The scheme, host and port of an endpoint that is not the provider's own.
    pub origin: Option<String>,
    /// Whether `conditional_put` is `disabled`, in the file or in the environment.
    pub conditions_are_disabled: bool,
}

impl Backend {
    pub fn new(config: &BucketConfig) -> Result<Self, BucketError> {
        // Often the newline at the end of a secret's file. It cannot go into a header.
        let is_broken = |s: &&Setting| s.value.expose().contains(char::is_control) && !DOCUMENT_KEYS.contains(&&*s.key);
        if let Some(setting) = config.settings.iter().find(is_broken) {
            return Err(invalid(setting, "contains a line break or another control character"));
        }
        match config.provider {
            Provider::S3 => s3(config),
            Provider::Gcs => gcs(config),
            Provider::Azure => azure(config),
            Provider::Directory => directory(config),
            Provider::Memory => Ok(Self {
                store: Arc::new(InMemory::new()),
                pages: None,
                lists_from_offset: true,
                origin: None,
                conditions_are_disabled: false,
            }),
        }
    }

    fn remote(
        config: &BucketConfig,
        built: object_store::Result<impl ObjectStore + PaginatedListStore>,
        origin: Option<String>,
    ) -> Result<Self, BucketError> {
        let store = Arc::new(built.map_err(|error| unusable(config, &error))?);
        let pages = Some(store.clone() as _);
        Ok(Self { store, pages, lists_from_offset: true, origin, conditions_are_disabled: false })
    }
}

fn s3(config: &BucketConfig) -> Result<Backend, BucketError> {
    let mut builder = AmazonS3Builder::from_env().with_config(S3Key::Client(ClientKey::Timeout), NO_TIMEOUT);
    for (key, value) in settings(config) {
        // Or else `AWS_ENDPOINT_URL_S3` would outrank the file.
        if key == S3Key::Endpoint && find(config, S3Key::S3Endpoint).is_none() {
            builder = builder.with_config(S3Key::S3Endpoint, value);
        }
        builder = builder.with_config(key, value);
    }
    let get = |key| builder.get_config_value(&key);
    let endpoint = get(S3Key::S3Endpoint).or_else(|| get(S3Key::Endpoint));
    let setting = find(config, S3Key::S3Endpoint).or_else(|| find(config, S3Key::Endpoint));
    let origin = origin(endpoint, setting, is_true(get(S3Key::Client(ClientKey::AllowHttp))))?;
    let lists_from_offset = !is_true(get(S3Key::S3Express));
    let conditions_are_disabled = config.redis.is_none() && get(S3Key::ConditionalPut).as_deref() == Some("disabled");

    // Loading the system's certificates takes longer than the rest of start-up. Without a fixed key they may be
    // needed to fetch one.
    let is_plain = origin.as_ref().is_some_and(|origin| origin.starts_with("http:"));
    if is_plain && get(S3Key::AccessKeyId).is_some() && !may_use_proxy(get(S3Key::Client(ClientKey::ProxyUrl))) {
        builder = builder.with_config(S3Key::Client(ClientKey::NoSystemCertificates), "true");
    }
    if config.redis.is_some() {
        builder = builder.with_conditional_put(S3ConditionalPut::Disabled);
    }
    let built = builder.with_url(&config.url).with_retry(no_retries()).build();
    Ok(Backend { lists_from_offset, conditions_are_disabled, ..Backend::remote(config, built, origin)? })
}

fn gcs(config: &BucketConfig) -> Result<Backend, BucketError> {
    let builder = GoogleCloudStorageBuilder::from_env().with_config(GcsKey::Client(ClientKey::Timeout), NO_TIMEOUT);
    let builder = settings(config).fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let get = |key| builder.get_config_value(&key);
    let allow_http = is_true(get(GcsKey::Client(ClientKey::AllowHttp)));
    let origin = origin(get(GcsKey::BaseUrl), find(config, GcsKey::BaseUrl), allow_http)?;
    Backend::remote(config, builder.with_url(&config.url).with_retry(no_retries()).build(), origin)
}

fn azure(config: &BucketConfig) -> Result<Backend, BucketError> {
    let builder = MicrosoftAzureBuilder::from_env().with_config(AzureKey::Client(ClientKey::Timeout), NO_TIMEOUT);
    let builder = settings(config).fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let get = |key| builder.get_config_value(&key);
    let is_emulator = is_true(get(AzureKey::UseEmulator));
    let allow_http = is_emulator || is_true(get(AzureKey::Client(ClientKey::AllowHttp)));
    let origin = origin(get(AzureKey::Endpoint), find(config, AzureKey::Endpoint), allow_http)?;
    let built = builder.with_url(&config.url).with_retry(no_retries()).build();
    Ok(Backend { lists_from_offset: !is_emulator, ..Backend::remote(config, built, origin)? })
}

fn directory(config: &BucketConfig) -> Result<Backend, BucketError> {
    let store = Arc::new(Directory::open(config.directory.as_deref().expect("this provider has a directory"))?);
    let pages = Some(store.clone() as _);
    Ok(Backend { store, pages, lists_from_offset: true, origin: None, conditions_are_disabled: false })
}

fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

fn settings<Key: FromStr>(config: &BucketConfig) -> impl Iterator<Item = (Key, &str)> {
    config.settings.iter().map(|setting| match setting.key.parse() {
        Ok(key) => (key, setting.value.expose()),
        Err(_) => unreachable!("{} was checked when the file was read", setting.name),
    })
}

fn find(config: &BucketConfig, key: impl AsRef<str>) -> Option<&Setting> {
    config.settings.iter().find(|setting| setting.key == key.as_ref())
}

/// As `object_store` reads a boolean.
fn is_true(value: Option<String>) -> bool {
    value.is_some_and(|value| matches!(&*value.to_ascii_lowercase(), "1" | "true" | "on" | "yes" | "y"))
}

/// Only a proxy that is itself reached over TLS matters.
fn may_use_proxy(configured: Option<String>) -> bool {
    let inherited = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"].map(|name| std::env::var(name).ok());
    inherited.into_iter().chain([configured]).flatten().any(|proxy| proxy.starts_with("https:"))
}

/// Checks an endpoint, and returns the part of it that is safe to print.
fn origin(endpoint: Option<String>, from: Option<&Setting>, allow_http: bool) -> Result<Option<String>, BucketError> {
    let Some(endpoint) = endpoint else { return Ok(None) };
    let predicate = match Url::parse(&endpoint).ok().filter(|_| !endpoint.contains(char::is_whitespace)) {
        Some(url) if url.scheme() == "http" && !allow_http => "is plain http, which needs allow_http = \"true\"",
        Some(url) if matches!(url.scheme(), "http" | "https") => return Ok(Some(url.origin().ascii_serialization())),
        _ => "must be a URL that starts with https:// or http://",
    };
    Err(match from {
        Some(setting) => invalid(setting, predicate),
        None => BucketError::Setting(format!("the endpoint in the environment {predicate}")),
    })
}

pub(crate) fn invalid(setting: &Setting, predicate: &str) -> BucketError {
    BucketError::Setting(format!("{}: {} {predicate}", setting.at, setting.name))
}

/// A builder's error quotes the value that it rejects. That identifies the setting, but must not be repeated.
fn unusable(config: &BucketConfig, error: &object_store::Error) -> BucketError {
    let text = causes(error).nth(1).map_or_else(|| error.to_string(), ToString::to_string);
    let is_quoted = |setting: &&Setting| {
        let value = setting.value.expose();
        text.contains(&format!("\"{value}\"")) || text.contains(&format!(" {value}:"))
    };
    let io = causes(error).find_map(|cause| cause.downcast_ref::<io::Error>());
    match (config.settings.iter().find(is_quoted), io, text.rsplit_once("\" as ")) {
        (Some(setting), Some(io), _) => invalid(setting, &format!("names a file that cannot be read: {}", io.kind())),
        (Some(setting), _, Some((_, kind))) => invalid(setting, &format!("is not a valid {}", kind.to_lowercase())),
        (Some(setting), ..) => invalid(setting, "has a value that cannot be used"),
        (None, ..) => {
            let reason = text.split([':', '"', '\n']).next().unwrap_or_default().trim_end();
            let section = config.provider.section().unwrap_or_default();
            BucketError::Setting(format!("cannot use {config} with [{section}] and the environment: {reason}"))
        }
    }
}
