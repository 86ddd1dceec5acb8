//! How a coordinator is reached.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result};
use common::fault::refusal;
use proto::coordinator_client::CoordinatorClient;
use serde::{Deserialize, Serialize};
use tonic::metadata::MetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status};

use crate::exit::Exit;

pub type Client = CoordinatorClient<InterceptedService<Channel, Token>>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Contact {
    /// `HOST:PORT`.
    pub address: String,
    pub token: Option<String>,
    /// Turns TLS on, and trusts this certificate authority, in PEM.
    pub authority: Option<String>,
    /// How long to wait for a coordinator that has not answered yet.
    pub wait_seconds: u64,
    /// Where the expected run is stored. Its record tells whether a silent coordinator has ended the run.
    pub run: Option<String>,
}

#[derive(Clone)]
pub struct Token(Option<String>);

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(token) = &self.0 {
            request.metadata_mut().insert_bin(proto::TOKEN_KEY, MetadataValue::from_bytes(token.as_bytes()));
        }
        Ok(request)
    }
}

impl Contact {
    /// A client that connects on first use, and reconnects after `silence` without an answer. Call it inside a runtime.
    pub(crate) fn client(&self, silence: Duration) -> Result<Client> {
        let scheme = if self.authority.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{}", self.address)).ok();
        let mut endpoint = endpoint.filter(|endpoint| endpoint.uri().port().is_some()).ok_or_else(|| {
            refusal!("`{}` is not a coordinator's address; write it as HOST:PORT, such as 127.0.0.1:7400", self.address)
        })?;
        if let Some(authority) = &self.authority {
            // A frozen coordinator's machine still accepts connections, and the handshake would then never end.
            let config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)).timeout(silence);
            endpoint = endpoint.tls_config(config).map_err(|error| {
                refusal!("--tls-ca is unusable: {:#}; give a certificate in PEM", anyhow::Error::new(error))
            })?;
        }
        let endpoint = endpoint.connect_timeout(Duration::from_secs(3)).http2_keep_alive_interval(silence / 4);
        let channel = endpoint.keep_alive_timeout(silence).connect_lazy();
        Ok(CoordinatorClient::with_interceptor(channel, Token(self.token.clone()))
            .max_decoding_message_size(proto::MAX_MESSAGE_BYTES)
            .max_encoding_message_size(proto::MAX_MESSAGE_BYTES))
    }

    /// The exit that a failed call leads to, if trying again is of no use.
    pub(crate) fn refusal(&self, status: &Status) -> Option<Exit> {
        let address = &self.address;
        if matches!(status.code(), Code::Unauthenticated | Code::FailedPrecondition) {
            return Some(Exit::Refused(format!(
                "the coordinator at {address} refused this trainer: {}",
                status.message()
            )));
        }
        let cause = root_cause(status);
        cause.contains("invalid peer certificate").then(|| {
            Exit::Refused(format!(
                "the coordinator at {address} is not trusted: {cause}; pass its authority as --tls-ca"
            ))
        })
    }

    /// How a trainer ends when the coordinator has been silent for `waited`.
    pub(crate) fn give_up(&self, waited: Duration, status: &Status) -> Exit {
        Exit::GaveUp(format!(
            "no answer from the coordinator at {} for {} s ({}); check the address and whether it uses TLS, or start \
             it again: the run resumes from its last checkpoint",
            self.address,
            waited.as_secs(),
            root_cause(status)
        ))
    }

    /// The stored run's record, if this trainer was told where it is.
    pub(crate) fn stored_run(&self) -> Option<run_state::Record> {
        let store = storage::Store::open(self.run.as_ref()?).ok()?.with_patience(Duration::from_secs(1));
        run_state::record::latest(&store).ok()?.1
    }

    pub(crate) fn is_on_loopback(&self) -> bool {
        self.address.starts_with("localhost:") || self.address.parse().is_ok_and(|at: SocketAddr| at.ip().is_loopback())
    }

    /// This machine's address on its route to the coordinator. Connecting a UDP socket sends nothing.
    pub(crate) fn own_address(&self) -> Result<IpAddr> {
        let addresses = self.address.to_socket_addrs()?;
        let theirs = addresses.min_by_key(SocketAddr::is_ipv6).context("the coordinator's name has no address")?;
        let socket = UdpSocket::bind(if theirs.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
        socket.connect(theirs)?;
        Ok(socket.local_addr()?.ip())
    }
}

pub(super) fn root_cause(status: &Status) -> String {
    let deepest = anyhow::Chain::new(status).skip(1).last();
    deepest.map_or_else(|| status.message().to_owned(), ToString::to_string)
}
