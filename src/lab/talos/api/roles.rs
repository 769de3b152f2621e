//! Who may call what. A client's roles are the organisations in its certificate.

use tonic::Status;
use tonic::codegen::http::Request;
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo};

pub const IMPERSONATOR: &str = "os:impersonator";
/// Carries the caller's roles from the node that forwards to the one that answers.
pub const HEADER: &str = "talos-role";

const ADMIN: &str = "os:admin";
const OPERATOR: &str = "os:operator";
const READER: &str = "os:reader";
const BACKUP: &str = "os:etcd:backup";

#[derive(Clone, Debug)]
pub struct Roles(pub Vec<String>);

impl Roles {
    pub fn of<B>(request: &Request<B>, rbac: bool) -> Result<Self, Status> {
        if !rbac {
            return Ok(Self(vec![ADMIN.into()]));
        }
        let refused = || Status::unauthenticated("the certificate is not for clients only");
        let connection = request.extensions().get::<TlsConnectInfo<TcpConnectInfo>>();
        let chain = connection.and_then(TlsConnectInfo::peer_certs).ok_or_else(refused)?;
        let (_, leaf) = x509_parser::parse_x509_certificate(chain.first().ok_or_else(refused)?)
            .map_err(|_| refused())?;
        let usage = leaf.extended_key_usage().ok().flatten().ok_or_else(refused)?.value;
        if !usage.client_auth || usage.server_auth {
            return Err(refused());
        }
        let own: Vec<_> =
            leaf.subject().iter_organization().filter_map(|role| role.as_str().ok()).collect();
        let passed_on =
            request.headers().get_all(HEADER).iter().filter_map(|role| role.to_str().ok());
        let roles = if own.contains(&IMPERSONATOR) { passed_on.collect() } else { own };
        Ok(Self(roles.into_iter().map(String::from).collect()))
    }

    pub fn is_admin(&self) -> bool {
        self.0.iter().any(|role| role == ADMIN)
    }

    pub fn authorise(&self, method: &str) -> Result<(), Status> {
        let besides_admin: &[_] = match method {
            "Version" | "Hostname" | "ServiceList" | "Logs" | "Events" | "TimeCheck" | "Get"
            | "List" | "Processes" | "ImageList" => &[OPERATOR, READER],
            "EtcdMemberList" | "EtcdStatus" | "EtcdAlarmList" => &[OPERATOR, READER, BACKUP],
            "EtcdSnapshot" => &[OPERATOR, BACKUP],
            "Reboot" | "Shutdown" | "ServiceStart" | "ServiceStop" | "ServiceRestart" => {
                &[OPERATOR]
            }
            _ => &[],
        };
        let allowed =
            self.is_admin() || self.0.iter().any(|role| besides_admin.contains(&role.as_str()));
        if allowed { Ok(()) } else { Err(Status::permission_denied("not authorized")) }
    }
}
