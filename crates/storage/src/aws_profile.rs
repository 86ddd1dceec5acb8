//! The files that `aws configure` writes.

use std::path::PathBuf;

use anyhow::Result;
use common::fault::{refusal, refuse};
use object_store::aws::AwsCredentialProvider;
use reqsign_aws_v4::{Profile, SharedConfig};
use reqsign_core::{Context, StaticEnv};
use reqsign_file_read_tokio::TokioFileRead;

use crate::aws_login::{log_in, needs_login};
use crate::clouds::Variables;
use crate::network::block_on;

pub const EXPORT_ADVICE: &str = "To use keys from AWS's own tool, run: \
                                 eval \"$(aws configure export-credentials --format env)\"";
/// With one of these variables, the profile's way to log in is not used.
const IDENTITY_VARIABLES: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_WEB_IDENTITY_TOKEN_FILE"];

/// Fills in what the variables leave out from the profile. If its keys are temporary, gives their source.
pub fn apply(variables: &mut Variables) -> Result<Option<AwsCredentialProvider>> {
    let environment = StaticEnv { home_dir: variables.get("HOME").map(PathBuf::from), envs: variables.to_map() };
    let context = Context::new().with_env(environment).with_file_read(TokioFileRead);
    let chosen = variables.get("AWS_PROFILE").map(str::to_owned);
    let has_identity = IDENTITY_VARIABLES.iter().any(|name| variables.get(name).is_some());
    let profile = match read_profile(&context, chosen.as_deref().unwrap_or("default")) {
        Err(error) if has_identity => {
            tracing::warn!("{error}");
            return Ok(None);
        }
        profile => profile?,
    };

    if let Some(region) = profile.get("region") {
        variables.set_default("AWS_DEFAULT_REGION", region);
    }
    if let Some(endpoint) = profile.get("endpoint_url").filter(|_| variables.get("AWS_ENDPOINT").is_none()) {
        variables.set_default("AWS_ENDPOINT_URL", endpoint);
    }
    if has_identity {
        return Ok(None);
    }
    if needs_login(&profile) {
        return log_in(context, &profile).map(Some);
    }
    if let Some(name) = chosen.filter(|_| !has_keys(&profile)) {
        refuse!("the AWS profile `{name}` is missing or holds no way to log in. Check AWS_PROFILE. {EXPORT_ADVICE}");
    }
    for setting in ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"] {
        if let Some(value) = profile.get(setting) {
            variables.set_default(&setting.to_ascii_uppercase(), value);
        }
    }
    Ok(None)
}

/// A profile that does not exist has no settings.
pub fn read_profile(context: &Context, name: &str) -> Result<Profile> {
    let profile = block_on(SharedConfig::new().with_profile(name).load(context));
    profile.map_err(|error| refusal!("cannot read the AWS profile `{name}`: {error}. Check the files in ~/.aws"))
}

pub fn has_keys(profile: &Profile) -> bool {
    profile.get("aws_access_key_id").is_some()
}
