//! Builds each cloud's client from its usual variables and files.

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::Result;
use common::fault::{refusal, refuse};
use object_store::aws::{AmazonS3Builder, AwsCredentialProvider};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::multipart::MultipartStore;
use object_store::{ClientOptions, ObjectStore, RetryConfig};

use crate::aws_profile;
use crate::credentials::marking;
use crate::failure::credentials_advice;
use crate::location::Cloud;
use crate::network::{CONNECT_TIMEOUT, READ_TIMEOUT, root_cause, use_ring_for_tls};

pub trait Client: ObjectStore + MultipartStore {}

impl<T: ObjectStore + MultipartStore> Client for T {}

/// Environment variables. A value is trimmed, since secrets often end in a newline, and an empty one is unset.
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    pub fn new(variables: impl IntoIterator<Item = (String, String)>) -> Variables {
        let trimmed = variables.into_iter().map(|(name, value)| (name, value.trim().to_owned()));
        Variables(trimmed.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn to_map(&self) -> HashMap<String, String> {
        HashMap::from_iter(self.0.clone())
    }

    pub fn set_default(&mut self, name: &str, value: &str) {
        self.0.entry(name.into()).or_insert_with(|| value.into());
    }

    /// Hands a builder each variable with this prefix that it knows.
    fn configure<Builder, Key: FromStr>(
        &self,
        prefix: &str,
        builder: Builder,
        set: fn(Builder, Key, String) -> Builder,
    ) -> Builder {
        let ours = self.0.iter().filter(|(name, _)| name.starts_with(prefix));
        let known = ours.filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, value.clone())));
        known.fold(builder, |builder, (key, value)| set(builder, key, value))
    }
}

pub fn connect(cloud: Cloud, bucket: &str, mut variables: Variables) -> Result<Arc<dyn Client>> {
    use_ring_for_tls();
    let mut aws_login = None;
    match cloud {
        Cloud::S3 => aws_login = aws_profile::apply(&mut variables)?,
        Cloud::Azure => add_azure_aliases(&mut variables),
        Cloud::Gcs => {}
    }
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN", "AWS_REGION", "AWS_DEFAULT_REGION"] {
        // These travel in headers, and a header that cannot be sent would look like an outage.
        if cloud == Cloud::S3
            && variables.get(name).is_some_and(|value| !value.is_ascii() || value.contains(char::is_control))
        {
            refuse!("{name}, or its value in the AWS profile, has a character that is not plain ASCII. Copy it again");
        }
    }
    let is_plain = has_plain_endpoint(cloud, &variables)?;
    // Loading the system's certificates takes time, and fails in an image that has none.
    let needs_no_tls = is_plain && cloud == Cloud::S3 && variables.get("AWS_ACCESS_KEY_ID").is_some();
    let options = ClientOptions::new()
        .with_allow_http(is_plain)
        .with_no_system_certificates(needs_no_tls)
        .with_connect_timeout(CONNECT_TIMEOUT)
        .with_read_timeout(READ_TIMEOUT)
        .with_timeout_disabled();
    build(cloud, bucket, &variables, options, aws_login).map_err(|error| setup_refusal(cloud, bucket, &error))
}

/// Each client is built twice: the first one chooses where credentials come from, and the second marks their errors.
fn build(
    cloud: Cloud,
    bucket: &str,
    variables: &Variables,
    options: ClientOptions,
    aws_login: Option<AwsCredentialProvider>,
) -> object_store::Result<Arc<dyn Client>> {
    // `retry` repeats whole operations, which covers bodies that are cut short too.
    let no_retries = RetryConfig { max_retries: 0, ..RetryConfig::default() };
    match cloud {
        Cloud::S3 => {
            let builder = AmazonS3Builder::new().with_client_options(options).with_disable_bulk_delete(true);
            let builder = variables.configure("AWS_", builder, AmazonS3Builder::with_config);
            let builder = builder.with_bucket_name(bucket).with_retry(no_retries);
            let credentials = match aws_login {
                Some(login) => marking(&login),
                None => marking(builder.clone().build()?.credentials()),
            };
            Ok(Arc::new(builder.with_credentials(credentials).build()?))
        }
        Cloud::Gcs => {
            let builder = GoogleCloudStorageBuilder::new().with_client_options(options);
            let builder = variables.configure("GOOGLE_", builder, GoogleCloudStorageBuilder::with_config);
            let builder = builder.with_bucket_name(bucket).with_retry(no_retries);
            let credentials = marking(builder.clone().build()?.credentials());
            Ok(Arc::new(builder.with_credentials(credentials).build()?))
        }
        Cloud::Azure => {
            let builder = MicrosoftAzureBuilder::new().with_client_options(options);
            let builder = variables.configure("AZURE_", builder, MicrosoftAzureBuilder::with_config);
            let builder = builder.with_container_name(bucket).with_retry(no_retries);
            let credentials = marking(builder.clone().build()?.credentials());
            Ok(Arc::new(builder.with_credentials(credentials).build()?))
        }
    }
}

/// Whether the user named an `http://` endpoint, and so asked for a connection without TLS.
fn has_plain_endpoint(cloud: Cloud, variables: &Variables) -> Result<bool> {
    let names: &[&str] = match cloud {
        Cloud::S3 => &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"],
        Cloud::Gcs => &["GOOGLE_BASE_URL"],
        Cloud::Azure => &["AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"],
    };
    let Some((name, endpoint)) = names.iter().find_map(|name| Some((name, variables.get(name)?))) else {
        return Ok(false);
    };
    match url::Url::parse(endpoint) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.password().is_none() => Ok(url.scheme() == "http"),
        _ => refuse!("{name} is not an endpoint. Write it as https://HOST or http://HOST:PORT, without keys"),
    }
}

/// Why the client could not be built.
fn setup_refusal(cloud: Cloud, bucket: &str, error: &object_store::Error) -> anyhow::Error {
    let cause = root_cause(error);
    // Google's credentials file names its kind, and the library reads only two kinds.
    let unknown_kind = cause.strip_prefix("unknown variant `").and_then(|rest| rest.split_once('`'));
    if let (Cloud::Gcs, Some((kind, _))) = (cloud, unknown_kind) {
        return refusal!(
            "Google credentials of the type `{kind}` are not supported. Name a service account's key in \
             GOOGLE_APPLICATION_CREDENTIALS, run `gcloud auth application-default login`, or use the service account \
             of this machine or pod"
        );
    }
    refusal!("cannot set up the client for `{bucket}`: {cause}. Check {}", credentials_advice(cloud))
}

/// Takes the variables of the `az` command, which object_store knows by other names.
fn add_azure_aliases(variables: &mut Variables) {
    if let Some(endpoint) = variables.get("IDENTITY_ENDPOINT").map(str::to_owned) {
        variables.set_default("AZURE_MSI_ENDPOINT", &endpoint);
    }
    let connection = variables.get("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default().to_owned();
    for (alias, field, name) in [
        ("AZURE_STORAGE_ACCOUNT", "AccountName=", "AZURE_STORAGE_ACCOUNT_NAME"),
        ("AZURE_STORAGE_KEY", "AccountKey=", "AZURE_STORAGE_ACCOUNT_KEY"),
        ("AZURE_STORAGE_SAS_TOKEN", "SharedAccessSignature=", "AZURE_STORAGE_SAS_KEY"),
        ("AZURE_STORAGE_SERVICE_ENDPOINT", "BlobEndpoint=", "AZURE_STORAGE_ENDPOINT"),
    ] {
        let in_connection = || connection.split(';').find_map(|part| part.trim().strip_prefix(field));
        if let Some(value) = variables.get(alias).or_else(in_connection).map(str::to_owned) {
            variables.set_default(name, &value);
        }
    }
}
