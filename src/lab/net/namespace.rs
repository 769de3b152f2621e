//! A network namespace with a thread of its own.
//!
//! Namespaces belong to threads, so every socket and process made by a task on this thread's
//! runtime is inside it. That lets one process be all machines, routers and the switch.

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns, unshare};
use tokio::runtime;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::Stack;

pub struct Namespace {
    pub stack: Stack,
    runtime: runtime::Handle,
    stop: oneshot::Sender<()>,
    stopped: oneshot::Receiver<()>,
}

impl Namespace {
    pub async fn new(name: &str) -> Result<Self> {
        Self::start(name, None).await
    }

    /// Another thread in the namespace of `stack`.
    pub async fn beside(name: &str, stack: &Stack) -> Result<Self> {
        Self::start(name, Some(stack.clone())).await
    }

    async fn start(name: &str, existing: Option<Stack>) -> Result<Self> {
        let (stop, told_to_stop) = oneshot::channel();
        let (has_stopped, stopped) = oneshot::channel::<()>();
        let (report, reported) = oneshot::channel();
        std::thread::Builder::new().name(name.to_owned()).spawn(move || {
            let _has_stopped = has_stopped;
            match enter(existing) {
                Ok((runtime, stack)) => {
                    let _ = report.send(Ok((runtime.handle().clone(), stack)));
                    let _ = runtime.block_on(told_to_stop);
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        let (runtime, stack) = reported.await??;
        Ok(Self { stack, runtime, stop, stopped })
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.runtime.spawn(task)
    }

    /// Drops every task, which closes their sockets and kills their processes.
    pub async fn close(self) {
        drop(self.stop);
        let _ = self.stopped.await;
    }
}

fn enter(existing: Option<Stack>) -> Result<(runtime::Runtime, Stack)> {
    match &existing {
        Some(stack) => setns(&stack.namespace, CloneFlags::CLONE_NEWNET)?,
        None => unshare(CloneFlags::CLONE_NEWNET).context("cannot make a network namespace")?,
    }
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let stack = existing.map_or_else(|| runtime.block_on(Stack::of_this_thread()), Ok)?;
    Ok((runtime, stack))
}
