//! Types generated from `proto/`: all that the lab shares with the rest of reip.
#![allow(missing_debug_implementations, clippy::all)]

pub mod common {
    tonic::include_proto!("common");
}

pub mod cosi {
    tonic::include_proto!("cosi.resource");
}

pub mod machine {
    tonic::include_proto!("machine");
}

pub mod resources {
    tonic::include_proto!("resources");
}

pub mod time {
    tonic::include_proto!("time");
}
