// Reviewing one agent's work or several attempts side by side, and the diff on a merge's card.

import { renderBody } from "./card.js";
import { callServer } from "./connection.js";
import * as dialog from "./dialog.js";
import { DiffPane } from "./diff.js";
import { el, formatCount, getElement, getErrorMessage, reportErrors, setChildren, showToast } from "./dom.js";
import { renderDiffstat } from "./overview.js";
import { attachment, getSelection } from "./queue.js";
import { formatRoute, navigate } from "./router.js";

/** @import { DiffRow, Review } from "./types.js" */
/** @import { Route } from "./router.js" */
/** @typedef {{ lineIndex: number, location: string, text: string }} DraftComment */

const page = getElement("review");
/** @type {ReviewPanel[]} */
let panels = [];
let loadCount = 0;

const getStorageKey = (/** @type {Review} */ { id, tree }) => `comments:${id}:${tree}`;

/** One diff with its files, its comments and its commands. */
class ReviewPanel {
  #commentList = el("div.comments");
  #sendLabel = el("span");
  /** @type {DraftComment[]} */
  #comments;
  #review;
  #fileButtons;

  /** @param {Review} review */
  constructor(review) {
    this.#review = review;
    // Comments survive a reload, and belong to exactly the content that they were written on.
    this.#comments = JSON.parse(sessionStorage.getItem(getStorageKey(review)) ?? "[]");
    this.diff = new DiffPane(review, {
      onLine: (row, fileIndex) => this.#openLineComment(row, fileIndex),
      hasComment: (lineIndex) => this.#comments.some((comment) => comment.lineIndex === lineIndex),
      onFile: (fileIndex) => this.#markFile(fileIndex),
    });
    this.#fileButtons = review.files.map((file, index) =>
      el("button.file", { title: file.path, onclick: () => this.diff.scrollToFile(index) }, el("code.clip", file.path), renderDiffstat(file)),
    );
    const notes = review.notes.length > 0 && renderBody({ lines: review.notes });
    const sidebar = el("div.sidebar.scroller", { tabIndex: 0 }, el("div.files", this.#fileButtons), this.#commentList, notes);
    this.element = el("article.review", this.#renderHeader(), sidebar, this.diff.element, this.#renderCommands());
    this.#markFile(0);
    this.#renderComments();
  }

  #renderHeader() {
    const { id, agentName, agentId, branch, into, files, isAttempt } = this.#review;
    const sum = (/** @type {"insertions" | "deletions"} */ field) => files.reduce((total, file) => total + file[field], 0);
    return el(
      "header",
      el("h2", agentId ? el("a", { href: formatRoute("agents", agentId) }, agentName) : agentName),
      el("code.dim.clip", `${branch} → ${into}`),
      el("span.dim.when", `${formatCount(files.length, "file")} `, renderDiffstat({ insertions: sum("insertions"), deletions: sum("deletions") })),
      isAttempt && el("a.compare", { href: formatRoute("attempts", id) }, "Compare attempts"),
    );
  }

  #renderCommands() {
    return el(
      "div.bar",
      el("button.primary.merge", { onclick: () => this.openMergeDialog() }, "Merge…", el("kbd", "m")),
      el("button.send", { onclick: () => this.openFeedbackDialog() }, this.#sendLabel, el("kbd", "s")),
      this.#review.canDiscard && el("button.danger.discard", { onclick: () => this.openDiscardDialog() }, "Discard…", el("kbd", "x")),
    );
  }

  /** @param {number} fileIndex */
  #markFile(fileIndex) {
    if (this.#fileButtons[fileIndex]?.ariaCurrent) return;
    this.#fileButtons.forEach((button, index) => (button.ariaCurrent = index === fileIndex ? "true" : null));
  }

  /** @param {DraftComment[]} comments */
  #setComments(comments) {
    this.#comments = comments.toSorted((a, b) => a.lineIndex - b.lineIndex);
    sessionStorage.setItem(getStorageKey(this.#review), JSON.stringify(this.#comments));
    this.#renderComments();
  }

  #renderComments() {
    const buttons = this.#comments.map((comment) =>
      el("button.comment", { onclick: () => this.#openCommentDialog(comment) }, el("code.clip", comment.location), el("span", comment.text)),
    );
    setChildren(this.#commentList, buttons.length ? buttons : el("p.hint", "Select a line to comment on it."));
    setChildren(this.#sendLabel, buttons.length ? `Send ${formatCount(buttons.length, "comment")}…` : "Ask for changes…");
    this.diff.updateMarks();
  }

  /**
   * @param {DiffRow} row
   * @param {number} fileIndex
   */
  #openLineComment({ lineIndex, oldNumber, newNumber, spans }, fileIndex) {
    const location = [this.#review.files[fileIndex]?.path, newNumber ?? oldNumber].filter(Boolean).join(":");
    const existing = this.#comments.find((comment) => comment.lineIndex === lineIndex);
    this.#openCommentDialog(existing ?? { lineIndex, location, text: "" }, renderBody({ lines: [{ kind: "kept", spans }] }));
  }

  /**
   * @param {DraftComment} comment
   * @param {HTMLElement} [quote]
   */
  #openCommentDialog(comment, quote) {
    dialog.open({
      title: `Comment on ${comment.location}`,
      body: [quote, dialog.renderTextField(comment.text ? "Comment; an empty one is removed" : "Comment", "comment", comment.text)],
      submitLabel: "Save",
      onSubmit: (form) => {
        const text = dialog.getText(form, "comment").trim();
        this.#setComments([...this.#comments.filter(({ lineIndex }) => lineIndex !== comment.lineIndex), ...(text ? [{ ...comment, text }] : [])]);
      },
    });
  }

  openFeedbackDialog() {
    const { handle, agentName } = this.#review;
    dialog.open({
      title: `Send ${agentName} one message`,
      body: [
        dialog.renderTextField("What should change overall?", "summary"),
        this.#comments.map(({ location, text }) => el("div.comment", el("code", location), el("span", text))),
      ],
      submitLabel: "Send",
      onSubmit: async (form) => {
        const comments = this.#comments.map(({ lineIndex, text }) => ({ lineIndex, text }));
        showToast(await callServer("sendFeedback", { handle, summary: dialog.getText(form, "summary"), comments }));
        this.#setComments([]);
        navigate(formatRoute("agents"));
      },
    });
  }

  openMergeDialog() {
    const { handle, branch, into, notes } = this.#review;
    const unsentCount = this.#comments.length;
    dialog.open({
      title: `Merge ${branch} into ${into}?`,
      body: [
        el("p", "The queue merges exactly the changes that are shown, and verifies the result first if the task has a verify command."),
        notes.length > 0 && renderBody({ lines: notes }),
        unsentCount > 0 && el("p.callout", `You have not sent ${formatCount(unsentCount, "comment")}.`),
      ],
      submitLabel: "Merge",
      mustBeRead: true,
      onSubmit() {
        // The reply can take as long as verify does, and the overview shows the queue meanwhile.
        void reportErrors(async () => showToast(await callServer("merge", handle)));
        navigate(formatRoute("agents"));
      },
    });
  }

  openDiscardDialog() {
    const { handle, branch, agentName, canDiscard } = this.#review;
    if (!canDiscard) return;
    dialog.open({
      title: `Discard ${branch}?`,
      body: el("p", `This stops ${agentName}, and removes its worktree and branch. A commit with its work is kept.`),
      submitLabel: "Discard",
      isDestructive: true,
      async onSubmit() {
        const result = await callServer("discard", handle);
        navigate(formatRoute("agents"));
        // It names the commit that restores the work, so it stays until the person closes it.
        dialog.open({ title: "Discarded", body: el("p.mono", result) });
      },
    });
  }
}

/** @param {Route} route */
export async function open(route) {
  const load = ++loadCount;
  panels = [];
  setChildren(page, el("p.empty", "Loading…"));
  const loading = route.page === "attempts" ? callServer("openAttempts", route.id) : callServer("openReview", route.id).then((review) => [review]);
  const reviews = await loading.catch(getErrorMessage);
  if (load !== loadCount) return;
  if (typeof reviews === "string") return void setChildren(page, el("p.empty", reviews));
  panels = reviews.map((review) => new ReviewPanel(review));
  page.classList.toggle("attempts", panels.length > 1);
  setChildren(page, panels.map((panel) => panel.element));
  if (!dialog.isOpen()) panels[0]?.diff.element.focus({ focusVisible: false });
}

/** Returns the panel that keys apply to. Among attempts, that is only one that has focus. */
export const getActivePanel = () => (panels.length === 1 ? panels[0] : panels.find(({ element }) => element.contains(document.activeElement)));

/** @type {string | undefined} */
let cardTicket;

/** Shows the diff below the selected card if that is a merge. */
export async function renderCardDiff() {
  const detail = getSelection()?.detail;
  const ticket = detail?.isMerge ? detail.ticket : undefined;
  if (ticket === cardTicket) return;
  cardTicket = ticket;
  setChildren(attachment);
  if (!ticket) return;
  const review = await callServer("openReview", ticket).catch(getErrorMessage);
  if (ticket === cardTicket) setChildren(attachment, typeof review === "string" ? el("p.callout", review) : new DiffPane(review, {}).element);
}

export function openSelectedMerge() {
  if (cardTicket) navigate(formatRoute("review", cardTicket));
}
