//! What can go wrong between reip and an API server, sorted by what to do about it.

use ::kube::config::KubeconfigError;

use crate::engine::Failure;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("cannot use the kubeconfig: {0}. Choose one with --kubeconfig and --context")]
    Config(String),
    #[error("the nodes run no Kubernetes")]
    Absent,
    /// The request may have taken effect.
    #[error("the API server does not answer: {0}")]
    Unreachable(String),
    /// It is busy, a webhook is down, or a disruption budget is spent. The request may have taken effect.
    #[error("{0}")]
    NotNow(String),
    #[error("the API server does not accept these credentials: {0}")]
    Unauthorized(String),
    #[error("{0}")]
    NotFound(String),
    /// The object exists already, or has changed since it was read.
    #[error("{0}")]
    Conflict(String),
    /// A schema, a webhook or a role does not allow the request.
    #[error("{0}")]
    Denied(String),
    #[error("the API server's answer makes no sense: {0}")]
    Garbled(String),
}

impl Error {
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::NotNow(_) | Self::Conflict(_))
    }
}

impl From<::kube::Error> for Error {
    fn from(error: ::kube::Error) -> Self {
        let status = match error {
            ::kube::Error::Api(status) => status,
            // Its text may hold what a credential plugin printed.
            ::kube::Error::Auth(_) => {
                return Self::Config("its user's credentials cannot be obtained".into());
            }
            ::kube::Error::SerdeError(error) => return Self::Garbled(error.to_string()),
            other => return Self::Unreachable(root_cause(&other)),
        };
        let message = status.message.replace(char::is_control, " ");
        match status.code {
            401 => Self::Unauthorized(message),
            404 => Self::NotFound(message),
            409 => Self::Conflict(message),
            // 410 is a list whose next page has expired.
            408 | 410 | 501.. => Self::Unreachable(message),
            429 | 500 => Self::NotNow(message),
            _ => Self::Denied(message),
        }
    }
}

impl From<::kube::core::request::Error> for Error {
    fn from(error: ::kube::core::request::Error) -> Self {
        Self::Garbled(error.to_string())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if error.is_transient() { Self::transient(error) } else { Self::fatal(error) }
    }
}

impl From<KubeconfigError> for Error {
    fn from(error: KubeconfigError) -> Self {
        Self::Config(match error {
            // A parser quotes the lines around a mistake, and they may hold a key.
            KubeconfigError::Parse(_) => "it is not a valid kubeconfig".into(),
            other => other.to_string(),
        })
    }
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
