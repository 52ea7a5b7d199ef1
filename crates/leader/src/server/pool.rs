//! The threads that run queries. Each project has a bounded share of them, and projects take turns.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::machine::query::QUERY_TIMEOUT;

/// A project whose disk hangs keeps its share for good, so this is far above the number of cores.
const MAX_THREADS: usize = 128;
const MAX_IDLE_THREADS: usize = 4;
/// The shell's parser recurses.
const STACK_BYTES: usize = 8 << 20;

pub(super) type Task = Box<dyn FnOnce() + Send>;

/// Dropping it ends the idle threads, and the others when their tasks return.
pub(super) struct Pool(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    has_turns: Condvar,
    threads_per_project: usize,
}

#[derive(Default)]
struct State {
    queues: HashMap<Arc<Path>, ProjectQueue>,
    /// Each entry lets one thread run one task of that project.
    turns: VecDeque<Arc<Path>>,
    thread_count: usize,
    idle_count: usize,
    is_closed: bool,
}

#[derive(Default)]
struct ProjectQueue {
    tasks: VecDeque<(Instant, Task)>,
    /// Its entries in `turns`, plus its running tasks.
    turn_count: usize,
}

impl Pool {
    pub fn new() -> Self {
        let threads_per_project = thread::available_parallelism().map_or(2, |cores| (cores.get() / 2).max(2));
        Self(Arc::new(Shared { state: Mutex::default(), has_turns: Condvar::new(), threads_per_project }))
    }

    /// Queues each task under its project, with one lock for all of them.
    pub fn submit(&self, tasks: impl IntoIterator<Item = (Arc<Path>, Task)>) {
        let (mut state, now) = (self.0.state.lock(), Instant::now());
        for (project, task) in tasks {
            let queue = state.queues.entry(Arc::clone(&project)).or_default();
            // The machine has given up on these.
            while queue.tasks.pop_front_if(|(queued_at, _)| now - *queued_at > QUERY_TIMEOUT).is_some() {}
            queue.tasks.push_back((now, task));
            if queue.turn_count < self.0.threads_per_project {
                queue.turn_count += 1;
                state.turns.push_back(project);
                self.wake_thread(&mut state);
            }
        }
    }

    fn wake_thread(&self, state: &mut State) {
        if state.turns.len() <= state.idle_count {
            self.0.has_turns.notify_one();
        } else if state.thread_count < MAX_THREADS {
            let shared = Arc::clone(&self.0);
            match thread::Builder::new()
                .name("askup-query".into())
                .stack_size(STACK_BYTES)
                .spawn(move || shared.run_tasks())
            {
                Ok(_) => (state.thread_count, state.idle_count) = (state.thread_count + 1, state.idle_count + 1),
                Err(error) => tracing::warn!(%error, "cannot start a thread for queries"),
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
        self.0.has_turns.notify_all();
    }
}

impl Shared {
    fn run_tasks(&self) {
        let mut state = self.state.lock();
        while !state.is_closed {
            match state.turns.pop_front() {
                Some(project) => Self::take_turn(&mut state, project),
                None if state.idle_count > MAX_IDLE_THREADS => break,
                None => self.has_turns.wait(&mut state),
            }
        }
        state.idle_count -= 1;
        state.thread_count -= 1;
    }

    fn take_turn(state: &mut MutexGuard<'_, State>, project: Arc<Path>) {
        if let Some((_, task)) = state.queues.get_mut(&project).and_then(|queue| queue.tasks.pop_front()) {
            state.idle_count -= 1;
            MutexGuard::unlocked(state, task);
            state.idle_count += 1;
        }
        match state.queues.get_mut(&project) {
            Some(queue) if !queue.tasks.is_empty() => state.turns.push_back(project),
            Some(queue) if queue.turn_count > 1 => queue.turn_count -= 1,
            _ => drop(state.queues.remove(&project)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn blocked_project_holds_only_its_share() {
        let (pool, gate, (sender, finished)) = (Pool::new(), Arc::new(Mutex::new(())), mpsc::channel());
        let closed_gate = gate.lock();
        let create_task = |project: &'static str| -> (Arc<Path>, Task) {
            let (gate, sender) = (Arc::clone(&gate), sender.clone());
            let task = move || {
                drop((project == "/blocked").then(|| gate.lock()));
                sender.send(project).unwrap();
            };
            (Path::new(project).into(), Box::new(task))
        };
        pool.submit((0..2 * MAX_THREADS).map(|_| create_task("/blocked")).chain([create_task("/other")]));
        assert_eq!(finished.recv_timeout(Duration::from_secs(30)), Ok("/other"));
        assert!(pool.0.state.lock().thread_count <= pool.0.threads_per_project + 1);
        drop(closed_gate);
        assert_eq!(finished.iter().take(2 * MAX_THREADS).count(), 2 * MAX_THREADS);
    }
}
