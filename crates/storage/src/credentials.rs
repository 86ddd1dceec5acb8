//! Tells a failure to get credentials from a failure of the bucket.
//!
//! object_store reports both in the same form, so a 404 from a credentials service would read as a missing file.

use std::sync::Arc;

use common::fault::refusal;
use object_store::CredentialProvider;
use object_store::client::HttpError;
use reqsign_core::ErrorKind;

use crate::failure::{Answer, cause_of_type, credentials_advice, untrusted_certificate};
use crate::location::Cloud;
use crate::network::root_cause;
use crate::retry::AttemptError;

/// After so many failures in a store that has never worked, its credentials are taken to be missing or wrong.
const FIRST_ATTEMPTS: u32 = 4;
/// Where each cloud's client asks the machine for credentials when it was given none.
const METADATA_PATHS: [&str; 4] =
    ["/latest/api/token", "/latest/meta-data/", "/computeMetadata/", "/metadata/identity/"];

type Provider<Credential> = Arc<dyn CredentialProvider<Credential = Credential>>;

#[derive(Debug, thiserror::Error)]
#[error("cannot get credentials")]
pub struct CredentialsError(#[source] object_store::Error);

#[derive(Debug)]
struct Marking<Credential>(Provider<Credential>);

/// The same provider, with each of its errors marked as a [`CredentialsError`].
pub fn marking<Credential: std::fmt::Debug + 'static>(provider: &Provider<Credential>) -> Provider<Credential> {
    Arc::new(Marking(provider.clone()))
}

#[async_trait::async_trait]
impl<Credential: std::fmt::Debug> CredentialProvider for Marking<Credential> {
    type Credential = Credential;

    async fn get_credential(&self) -> object_store::Result<Arc<Credential>> {
        let mark =
            |error| object_store::Error::Generic { store: "credentials", source: CredentialsError(error).into() };
        self.0.get_credential().await.map_err(mark)
    }
}

impl CredentialsError {
    pub fn of(error: &object_store::Error) -> Option<&CredentialsError> {
        cause_of_type(error)
    }

    /// `what` completes "cannot …". `failures` counts this one, and `has_worked` says that the store once answered.
    pub fn classify(&self, cloud: Cloud, what: &str, failures: u32, has_worked: bool) -> AttemptError {
        let error = &self.0;
        if let Some(refusal) = untrusted_certificate(error, what) {
            return AttemptError::Permanent(refusal);
        }
        let deserves_another_try = has_worked || failures < FIRST_ATTEMPTS;
        if let Some(error) = cause_of_type(error) {
            return classify_login(error, what, deserves_another_try);
        }
        let answer = Answer::of(error);
        let is_last_resort = METADATA_PATHS.iter().any(|path| error.to_string().contains(path));
        let is_transient = match &answer {
            Some(answer) if answer.asks_to_try_again() => true,
            // Outside a cloud, nothing listens at the metadata address, or a proxy gives an arbitrary answer.
            _ if is_last_resort => deserves_another_try,
            Some(answer) if answer.is_outage() => true,
            Some(answer) if answer.is_denial() => false,
            None if cause_of_type::<HttpError>(error).is_some() => true,
            _ => deserves_another_try,
        };
        let cause = match answer {
            Some(answer) if !is_last_resort => format!("the credentials service answered {answer}"),
            None if !is_last_resort => format!("no credentials came ({})", root_cause(error)),
            _ => "no credentials were found, and this machine gave none".into(),
        };
        if is_transient {
            return AttemptError::Transient(cause);
        }
        AttemptError::Permanent(refusal!("cannot {what}: {cause}. Check {}", credentials_advice(cloud)))
    }
}

/// The same for an AWS profile that could not log in.
fn classify_login(error: &reqsign_core::Error, what: &str, deserves_another_try: bool) -> AttemptError {
    // When STS has answered, the error's text repeats the answer, which can echo a token.
    let mut notes = error.context().iter();
    let answer = notes.find_map(|note| note.strip_prefix("error_code: ").or(note.strip_prefix("http_status: ")));
    let cause = match answer {
        Some(answer) => format!("the credentials service answered {answer}"),
        None => format!("the AWS profile could not log in ({error})"),
    };
    if error.is_retryable() || error.kind() == ErrorKind::Unexpected && deserves_another_try {
        return AttemptError::Transient(cause);
    }
    AttemptError::Permanent(refusal!(
        "cannot {what}: {cause}. Check the profile that AWS_PROFILE names; for single sign-on, run `aws sso login`"
    ))
}
