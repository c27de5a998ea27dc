// Repeats a job while its view is open and its tab is visible.

const POLL_MS = 2000;

/** `job` must handle its own failures. */
export async function poll(job, signal) {
  if (signal.aborted) return;
  if (!document.hidden) await job();
  setTimeout(() => poll(job, signal), POLL_MS);
}
