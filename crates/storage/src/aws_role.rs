//! Asks STS for a role's keys in a form, as AWS's own clients do. The library would use a query, which MinIO refuses.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use reqsign_aws_v4::constants::X_AMZ_CONTENT_SHA_256;
use reqsign_aws_v4::{AssumeRoleCredentialProvider, Credential};
use reqsign_core::hash::hex_sha256;
use reqsign_core::{Context, HttpSend, ProvideCredential, Result, Signer};

#[derive(Debug)]
pub struct Role {
    pub request: AssumeRoleCredentialProvider,
    /// The keys that may assume the role.
    pub source: Signer<Credential>,
}

impl ProvideCredential for Role {
    type Credential = Credential;

    async fn provide_credential(&self, context: &Context) -> Result<Option<Credential>> {
        // The request would not say why the source has no keys, such as that its sign-on has expired.
        self.source.credential_for(None).await?;
        let sender = FormSender { context: context.clone(), source: self.source.clone() };
        self.request.provide_credential(&context.clone().with_http_send(sender)).await
    }
}

#[derive(Debug)]
struct FormSender {
    context: Context,
    source: Signer<Credential>,
}

impl HttpSend for FormSender {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let url = request.uri().to_string();
        let Some((endpoint, form)) = url.split_once('?') else {
            return self.context.http_send(request).await;
        };
        let request = Request::post(endpoint)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(X_AMZ_CONTENT_SHA_256, hex_sha256(self.context.crypto_provider()?, form.as_bytes())?)
            .body(Bytes::from(form.to_owned()))?;
        let (mut head, body) = request.into_parts();
        self.source.sign(&mut head, None).await?;
        self.context.http_send(Request::from_parts(head, body)).await
    }
}
