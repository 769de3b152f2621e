//! Shorter waits for a cluster that is faster than real Talos.

use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

/// How many times faster than real Talos the cluster does things.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimeScale(NonZeroU32);

impl TimeScale {
    pub const REAL: Self = Self(NonZeroU32::MIN);

    /// Divides a wait by the scale, but by no more than `most`. Neither etcd nor a busy computer is
    /// any faster, and each wait has to leave them their time.
    pub fn shorten(self, wait: Duration, most: u32) -> Duration {
        wait / self.0.get().min(most).max(1)
    }
}

impl FromStr for TimeScale {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_divided_up_to_its_limit() {
        let wait = |scale: TimeScale| scale.shorten(Duration::from_secs(60), 3).as_secs();
        assert_eq!(wait(TimeScale::REAL), 60);
        assert_eq!(["2", "3", "10"].map(|scale| wait(scale.parse().unwrap())), [30, 20, 20]);
        assert!(["0", "-1", "1.5", ""].iter().all(|scale| scale.parse::<TimeScale>().is_err()));
    }
}
