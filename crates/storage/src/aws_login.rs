//! Temporary keys for an AWS profile that assumes a role, uses single sign-on or names a program.

use std::sync::Arc;

use anyhow::Result;
use common::fault::{refusal, refuse};
use object_store::CredentialProvider;
use object_store::aws::{AwsCredential, AwsCredentialProvider};
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential, ECSCredentialProvider,
    IMDSv2CredentialProvider, ProcessCredentialProvider, Profile, ProfileCredentialProvider, RequestSigner,
    SSOCredentialProvider,
};
use reqsign_command_execute_tokio::TokioCommandExecute;
use reqsign_core::{Context, ProvideCredential, Signer};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use reqsign_http_send_reqwest::ReqwestHttpSend;

use crate::aws_profile::{EXPORT_ADVICE, has_keys, read_profile};
use crate::aws_role::Role;
use crate::network::{CONNECT_TIMEOUT, READ_TIMEOUT};

/// A profile with one of these settings gets its keys from a service or a program.
const LOGIN_SETTINGS: [&str; 4] = ["role_arn", "sso_session", "sso_start_url", "credential_process"];

/// A source of keys. It keeps them until shortly before they expire, and signs requests to STS with them.
type Keys = Signer<Credential>;

#[derive(Debug)]
struct Login(Keys);

#[async_trait::async_trait]
impl CredentialProvider for Login {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let keys = self.0.credential_for(None).await;
        let keys = keys.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })?;
        Ok(Arc::new(AwsCredential {
            key_id: keys.access_key_id,
            secret_key: keys.secret_access_key,
            token: keys.session_token,
        }))
    }
}

pub fn needs_login(profile: &Profile) -> bool {
    LOGIN_SETTINGS.iter().any(|setting| profile.get(setting).is_some())
}

/// Checks the profile and those that it leads to. The first request is sent when the keys are first needed.
pub fn log_in(context: Context, profile: &Profile) -> Result<AwsCredentialProvider> {
    let client = reqwest::Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none())
        .build()?;
    let context = context
        .with_http_send(ReqwestHttpSend::new(client))
        .with_command_execute(TokioCommandExecute)
        .with_crypto(RustCryptoProvider::new());
    let region = profile.region().unwrap_or("us-east-1").to_owned();
    let mut chain = Chain { context, region, visited: Vec::new() };
    Ok(Arc::new(Login(chain.keys_of(profile)?)))
}

/// Follows `source_profile` from role to role. The library's own chain would ignore the user's endpoint for STS.
struct Chain {
    context: Context,
    region: String,
    visited: Vec<String>,
}

impl Chain {
    fn keys_of(&mut self, profile: &Profile) -> Result<Keys> {
        let name = profile.name();
        if self.visited.iter().any(|visited| visited == name) {
            refuse!("the AWS profile `{name}` leads back to itself through source_profile");
        }
        self.visited.push(name.to_owned());
        let has = |setting| profile.get(setting).is_some();
        if let Some(role) = profile.get("role_arn") {
            self.assume(role, profile)
        } else if has("sso_session") || has("sso_start_url") {
            Ok(self.keys_from(SSOCredentialProvider::new().with_profile(name)))
        } else if has_keys(profile) {
            Ok(self.stored_keys(name))
        } else if let Some(command) = profile.get("credential_process") {
            Ok(self.keys_from(ProcessCredentialProvider::new().with_command(command)))
        } else {
            refuse!("the AWS profile `{name}` is missing or holds no way to log in. Check source_profile")
        }
    }

    fn assume(&mut self, role: &str, profile: &Profile) -> Result<Keys> {
        let name = profile.name();
        if profile.get("mfa_serial").is_some() {
            refuse!("the AWS profile `{name}` has mfa_serial, and cluemap cannot ask for a code. {EXPORT_ADVICE}");
        }
        let session = profile.get("role_session_name").unwrap_or("cluemap");
        if let Some(token_file) = profile.get("web_identity_token_file") {
            let provider = AssumeRoleWithWebIdentityCredentialProvider::with_config(role.to_owned(), token_file.into());
            return Ok(
                self.keys_from(provider.with_role_session_name(session.to_owned()).with_region(self.region.clone()))
            );
        }
        let source = self.source_of(profile)?;
        let mut request = AssumeRoleCredentialProvider::new(role.to_owned(), source.clone())
            .with_role_session_name(session.to_owned())
            .with_region(self.region.clone())
            .with_regional_sts_endpoint();
        if let Some(id) = profile.get("external_id") {
            request = request.with_external_id(id.to_owned());
        }
        if let Some(seconds) = profile.get("duration_seconds") {
            let seconds =
                seconds.parse().map_err(|_| refusal!("duration_seconds of the AWS profile `{name}` is no number"))?;
            request = request.with_duration_seconds(seconds);
        }
        Ok(self.keys_from(Role { request, source }))
    }

    /// The keys that ask for a profile's role.
    fn source_of(&mut self, profile: &Profile) -> Result<Keys> {
        let name = profile.name();
        match (profile.get("source_profile"), profile.get("credential_source")) {
            (Some(source), None) => {
                let source = read_profile(&self.context, source)?;
                // As in AWS's own tools, a source's stored keys come before its role. So a profile may be its own source.
                if has_keys(&source) { Ok(self.stored_keys(source.name())) } else { self.keys_of(&source) }
            }
            (None, Some("Ec2InstanceMetadata")) => Ok(self.keys_from(IMDSv2CredentialProvider::new())),
            (None, Some("EcsContainer")) => Ok(self.keys_from(ECSCredentialProvider::new())),
            _ => refuse!(
                "the AWS profile `{name}` has role_arn, so it needs either source_profile, or a credential_source of \
                 Ec2InstanceMetadata or EcsContainer"
            ),
        }
    }

    fn stored_keys(&self, profile: &str) -> Keys {
        self.keys_from(ProfileCredentialProvider::new().with_profile(profile))
    }

    fn keys_from(&self, provider: impl ProvideCredential<Credential = Credential>) -> Keys {
        Signer::new(self.context.clone(), provider, RequestSigner::new("sts", &self.region))
    }
}
