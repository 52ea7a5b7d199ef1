// The JSON that `askup web` sends and accepts. Every text in it is safe to draw as text.

export type Child = Node | string | number | boolean | null | undefined | Child[];

export interface Span { text: string; tone: string }
export interface Line { kind: string; spans: Span[] }
export interface Body { lines: Line[]; cut: boolean }
export interface Summary { tool: string; text: string }

export interface Question {
  question: string;
  header: string;
  options: { label: string; description: string; preview: string | null }[];
  multiSelect: boolean;
}

export interface Detail {
  ticket: string;
  digest: string;
  tool: string;
  agent: string;
  guest: boolean;
  subagent: string | null;
  body: Body;
  claim: string | null;
  reasons: string[];
  notes: string[];
  holder: string | null;
  personOnly: boolean;
  rules: string[];
  suggestions: string[];
  scopes: [value: string, title: string, note: string][];
  planChoices: [value: string, title: string][];
  form: { kind: "plan" } | { kind: "questions"; questions: Question[] } | null;
  isEditable: boolean;
  acceptsRule: boolean;
  isMerge: boolean;
}

export interface Members {
  key: string;
  count: number;
  agents: string;
  directories: string[];
  moreDirectories: number;
  otherGrounds: string[];
  hasMoreGrounds: boolean;
  warnings: string[];
  personOnly: boolean;
  age: string;
  timeLeft: string | null;
}

export interface GroupRow {
  key: string;
  ticket: string;
  summary: Summary;
  count: number;
  agents: string;
  age: string;
  marked: boolean;
  personOnly: boolean;
  holder: string | null;
  sameRule: boolean;
}

export type Urgency = "needsPerson" | "problem" | "active" | "blocked" | "done" | "inactive";
export interface AgentStatus { label: string; detail: string; urgency: Urgency }
export interface Spending { text: string; percent: number | null }

export interface AgentRow {
  key: string;
  name: string;
  depth: number;
  waitingCount: number;
  status: AgentStatus;
  mode: string | null;
}

export interface AgentCard extends AgentRow {
  idleTime: string | null;
  spending: Spending | null;
  facts: [label: string, value: string][];
  sandboxRefusals: string[];
  hasEnded: boolean;
  canStop: boolean;
  acceptsMessages: boolean;
  isConversation: boolean;
}

export interface Worktree {
  id: string;
  agent: string;
  state: "running" | "unmerged" | "merged" | "empty";
  fileCount: number;
  insertions: number;
  deletions: number;
  unmergedReason: string | null;
  isAttempt: boolean;
}

export interface OverviewEntry { agent: AgentCard | null; worktree: Worktree | null; ticket: string | null }
export interface RunOverview { project: string; title: string; spending: Spending | null; entries: OverviewEntry[] }

export type TranscriptPosition = "last" | { before: number } | { after: number };
export interface TranscriptItem { kind: string; label: string; lines: Line[] }
export interface TranscriptPage { items: TranscriptItem[]; start: number; end: number; isLast: boolean }

export interface Review {
  handle: number;
  id: string;
  agentName: string;
  agentId: string | null;
  branch: string;
  into: string;
  tree: string;
  notes: Line[];
  canDiscard: boolean;
  isAttempt: boolean;
  files: { path: string; insertions: number; deletions: number }[];
}

export interface DiffRow {
  kind: string;
  lineIndex: number;
  isContinuation: boolean;
  oldNumber: number | null;
  newNumber: number | null;
  spans: Span[];
}

export interface ModeChoice {
  mode: string;
  description: string;
  isCurrent: boolean;
  allowed: string[];
  effect: string;
  requests: string[];
}

export interface RowRange { first: number; count: number }
export interface ListWindow<Row> { total: number; first: number; selected: number | null; rows: Row[] }

/** Names the requests that the page drew. */
export interface Drawn { tab: number; revision: number; filter: string; groups: string[] }
export interface Selection { drawn: Drawn; group: Members; detail: Detail }

/** `detail` is sent only when it has changed. */
export interface Frame {
  drawn: Drawn;
  look: number;
  connected: boolean;
  problems: string[];
  waiting: number;
  /** Increases when the history or the denials may have changed. */
  endings: number;
  marked: number;
  marks: string[];
  missingTicket: string | null;
  arrival: { ticket: string; text: string } | null;
  groups: ListWindow<GroupRow>;
  agents: ListWindow<AgentRow>;
  group: Members | null;
  agent: AgentCard | null;
  detail?: Detail;
  transcriptRevision: number;
  worktree: Worktree | null;
  overview: { runs: RunOverview[]; omittedCount: number } | null;
  queues: { description: string; output: string[] }[];
}

export interface Look {
  page?: "overview" | "work" | "other";
  filter?: string;
  rows?: RowRange;
  agentRows?: RowRange;
  ticket?: string;
  step?: number;
  expand?: boolean;
  markAll?: boolean;
  toggle?: string[];
  agent?: string;
  open?: boolean;
}

export type Verdict =
  | "allow"
  | "deny"
  | "denyAndStop"
  | { edited: { digest: string; text: string } }
  | { chosen: { digest: string; choices: { picked: number[]; other: string }[] } }
  | { plan: { choice: string | null } };

export interface Answer { drawn: Drawn; verdict: Verdict; message?: string; teach?: { rules: string[]; to: string } }

export interface PastEntry {
  ticket: string;
  agent: string;
  summary: Summary;
  reason: string;
  age: string;
  behavior: "allow" | "deny" | null;
  by: string | null;
  message?: string | null;
  edited?: boolean;
  overruled?: boolean;
}

export interface VerdictCounts { allowed: number; denied: number }

export interface Statistics {
  requests: number;
  prompts: number;
  sources: (VerdictCounts & { source: string })[];
  waiting: {
    requests: number;
    medianMs: number;
    totalMs: number;
    buckets: { belowMs: number | null; requests: number }[];
    agents: { agent: string; totalMs: number }[];
  };
  commonest: (VerdictCounts & { tool: string; text: string; prompts: number })[];
  classifier: { calls: number; inputTokens: number; outputTokens: number; cachedTokens: number; totalMs: number; costMicros: number | null };
  timeline: { stepMs: number; steps: { at: number; requests: number; prompts: number }[] };
}

/** Each action's parameters and result. */
export interface Actions {
  look: [Look, null];
  reviewMarked: [object, { drawn: Drawn; cards: { group: Members; detail: Detail }[] }];
  source: [{ drawn: Drawn; digest: string }, { text: string; json: boolean; exclusion: string | null }];
  reveal: [string, string];
  answer: [Answer, { text: string; won: number; lost: number }];
  preview: [string[], number];
  modes: [string, ModeChoice[]];
  applyMode: [{ agent: string; mode: string; previewed: string[] }, string];
  stop: [string, null];
  transcript: [{ agent: string; position: TranscriptPosition }, TranscriptPage];
  sendMessage: [{ agent: string; text: string; interrupt: boolean }, string];
  taskOptions: [object, { projects: [root: string, name: string][]; kinds: string[]; maxCount: number }];
  startTask: [{ project: string; kind: string; prompt: string; count: number }, string];
  openReview: [string, Review];
  openAttempts: [string, Review[]];
  diffRows: [{ handle: number; columns: number; first: number; count: number }, { rowCount: number; fileRows: number[] | null; rows: DiffRow[] }];
  sendFeedback: [{ handle: number; summary: string; comments: { lineIndex: number; text: string }[] }, string];
  merge: [number, string];
  discard: [number, string];
  history: [{ query: string; cursor: string | null }, { entries: PastEntry[]; next: string | null }];
  denials: [object, { entries: PastEntry[]; next: null }];
  past: [string, PastEntry & { directory: string; body: Body; editedBody: Body | null }];
  overrule: [string, null];
  statistics: [{ days: number | null }, Statistics];
}
