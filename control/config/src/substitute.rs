//! Environment variables in values: `$NAME`, `${NAME}`, `${NAME:-fallback}`, and `$$` for a dollar sign.

use std::borrow::Cow;
use std::net::SocketAddr;

use crate::document::Node;
use crate::error::ConfigError;

pub(crate) type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Fails with the name of the first variable that is unset and has no fallback.
pub(crate) fn expand(text: &str, env: Env) -> Result<String, String> {
    shellexpand::env_with_context(text, |name| env(name).map(Some).ok_or(()))
        .map(Cow::into_owned)
        .map_err(|error| error.var_name)
}

/// A string that holds nothing confidential, after substitution.
pub(crate) fn text(node: &Node, env: Env) -> Result<String, ConfigError> {
    expand(node.string()?, env).map_err(|name| unset(node, &name))
}

/// A string that may hold a secret, after substitution.
///
/// In `pa$sword` the "variable" is the tail of a password. It is named only when the whole value is a conventional
/// reference, such as `${ZEROFS_PASSWORD}`.
pub(crate) fn confidential_text(node: &Node, env: Env) -> Result<String, ConfigError> {
    let written = node.string()?;
    expand(written, env).map_err(|name| {
        let conventional = name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
        if conventional && written == format!("${{{name}}}") {
            unset(node, &name)
        } else {
            node.invalid("uses an environment variable that is not set; for a literal dollar sign, write $$")
        }
    })
}

/// An IP address and port, after substitution.
pub(crate) fn address(node: &Node, env: Env) -> Result<SocketAddr, ConfigError> {
    text(node, env)?.parse().map_err(|_| {
        node.invalid("needs an IP address and a port, such as 127.0.0.1:5564 or [::1]:5564; host names are not allowed")
    })
}

fn unset(node: &Node, name: &str) -> ConfigError {
    node.invalid(&format!("uses the environment variable {}, which is not set", name.escape_debug()))
}
