"""The store's tables, format by format, in SQLite's dialect. `postgres/dialect.py` translates them for PostgreSQL."""

from chargehand.contracts.errors import StoreError

MEMORY_INDEX = """CREATE VIRTUAL TABLE memory_index USING fts5(
            terms, content = memory, content_rowid = id,
            tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'")"""
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        # AUTOINCREMENT, so that a run made after a prune never inherits a number that a stale writer still holds.
        """CREATE TABLE runs (
            run INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, team TEXT NOT NULL, goal TEXT NOT NULL,
            status TEXT NOT NULL, tokens INTEGER NOT NULL DEFAULT 0, created REAL NOT NULL, updated REAL NOT NULL,
            seq INTEGER NOT NULL DEFAULT 0, fence INTEGER NOT NULL DEFAULT 0)""",
        """CREATE TABLE events (
            run INTEGER NOT NULL, seq INTEGER NOT NULL, at REAL NOT NULL, body TEXT NOT NULL,
            PRIMARY KEY (run, seq)) WITHOUT ROWID""",
        "CREATE TABLE blobs (run INTEGER NOT NULL, hash TEXT NOT NULL, body BLOB NOT NULL, UNIQUE (run, hash))",
        """CREATE TABLE snapshots (
            run INTEGER PRIMARY KEY, seq INTEGER NOT NULL, seal TEXT NOT NULL, body BLOB NOT NULL)""",
        # `word` is the number of a control message.
        "CREATE TABLE inbox (word INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER NOT NULL, body TEXT NOT NULL)",
    ),
    (
        "ALTER TABLE runs ADD COLUMN remembers INTEGER NOT NULL DEFAULT 0",
        # `run` is an id, which a later run may take after a prune. `run_number` is never used again.
        """CREATE TABLE memory (
            id INTEGER PRIMARY KEY AUTOINCREMENT, team TEXT NOT NULL, key TEXT NOT NULL, kind TEXT NOT NULL,
            run TEXT, run_number INTEGER NOT NULL, at REAL NOT NULL, status TEXT, untrusted INTEGER NOT NULL,
            subject TEXT NOT NULL, text TEXT NOT NULL, evidence TEXT NOT NULL, terms TEXT NOT NULL,
            UNIQUE (team, key))""",
        MEMORY_INDEX,
    ),
    (
        "CREATE TABLE experience (run INTEGER PRIMARY KEY, team TEXT NOT NULL, body TEXT NOT NULL)",
        "CREATE INDEX experience_of_team ON experience (team, run)",
        """CREATE TABLE submissions (
            run INTEGER PRIMARY KEY, team TEXT NOT NULL, digest TEXT NOT NULL, context TEXT NOT NULL,
            stretch INTEGER NOT NULL)""",
        "CREATE INDEX submissions_in_hand ON submissions (team) WHERE stretch > 0",
        # The rest is for runs on many machines, and `call_queue.py` says what it holds.
        """CREATE TABLE postings (
            run INTEGER PRIMARY KEY, team TEXT NOT NULL, terms TEXT NOT NULL, running INTEGER NOT NULL DEFAULT 1,
            refusal TEXT NOT NULL DEFAULT '')""",
        "CREATE INDEX postings_under_way ON postings (team) WHERE running = 1",
        """CREATE TABLE calls (
            run INTEGER NOT NULL, call INTEGER NOT NULL, envelope INTEGER NOT NULL, pool TEXT NOT NULL,
            task TEXT NOT NULL, body TEXT NOT NULL, queued REAL NOT NULL, holder TEXT,
            done INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (run, call))""",
        "CREATE TABLE reports (report INTEGER PRIMARY KEY AUTOINCREMENT, run INTEGER NOT NULL, body TEXT NOT NULL)",
        "CREATE INDEX reports_of_run ON reports (run, report)",
        """CREATE TABLE processes (
            id TEXT NOT NULL, pool TEXT NOT NULL, team TEXT NOT NULL, slots INTEGER NOT NULL, seen REAL NOT NULL,
            idle REAL NOT NULL, PRIMARY KEY (id, pool))""",
    ),
    (
        # `owner` is the user, a word that PostgreSQL reserves. `inputs` is a digest of the run's inputs. `reads` is
        # what the entry was read from, as JSON, or NULL if that can't be checked.
        "ALTER TABLE memory ADD COLUMN owner TEXT",
        "ALTER TABLE memory ADD COLUMN inputs TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE memory ADD COLUMN reads TEXT",
        "CREATE TABLE undos (run INTEGER NOT NULL, deed TEXT NOT NULL, status TEXT NOT NULL, PRIMARY KEY (run, deed))",
    ),
    (
        # When a run that waits for its allowance can go on.
        "ALTER TABLE runs ADD COLUMN resume_at REAL",
        "CREATE INDEX runs_to_resume ON runs (resume_at) WHERE resume_at IS NOT NULL",
        # `ledger.py` says what these hold. `day` counts UTC days from 1970, and `usd` is in billionths of a dollar.
        """CREATE TABLE spend (
            team TEXT NOT NULL, owner TEXT NOT NULL, day INTEGER NOT NULL, tokens INTEGER NOT NULL,
            usd INTEGER NOT NULL, calls INTEGER NOT NULL, unpriced INTEGER NOT NULL,
            PRIMARY KEY (team, owner, day)) WITHOUT ROWID""",
        """CREATE TABLE team_spend (
            team TEXT NOT NULL, day INTEGER NOT NULL, tokens INTEGER NOT NULL, usd INTEGER NOT NULL,
            calls INTEGER NOT NULL, unpriced INTEGER NOT NULL, PRIMARY KEY (team, day)) WITHOUT ROWID""",
        """CREATE TABLE reservations (
            run INTEGER NOT NULL, day INTEGER NOT NULL, started INTEGER NOT NULL, team TEXT NOT NULL,
            owner TEXT NOT NULL, tokens INTEGER NOT NULL, usd INTEGER NOT NULL, calls INTEGER NOT NULL,
            unpriced INTEGER NOT NULL, PRIMARY KEY (run, day, started)) WITHOUT ROWID""",
        """CREATE TABLE function_costs (
            team TEXT NOT NULL, worker TEXT NOT NULL, tokens INTEGER NOT NULL, usd INTEGER NOT NULL,
            calls INTEGER NOT NULL, PRIMARY KEY (team, worker)) WITHOUT ROWID""",
        # The answer that a call in a worker process has written so far.
        "ALTER TABLE calls ADD COLUMN draft TEXT",
        # `conversations.py` says what these hold. `turns.id` and `summaries.id` are the ids of runs.
        """CREATE TABLE conversations (
            conversation INTEGER PRIMARY KEY AUTOINCREMENT, owner TEXT NOT NULL, id TEXT NOT NULL, team TEXT NOT NULL,
            summary TEXT NOT NULL DEFAULT '', summary_turn INTEGER NOT NULL DEFAULT 0,
            files TEXT NOT NULL DEFAULT '[]', files_turn INTEGER NOT NULL DEFAULT 0, UNIQUE (owner, id))""",
        """CREATE TABLE turns (
            conversation INTEGER NOT NULL, number INTEGER NOT NULL, id TEXT NOT NULL, at REAL NOT NULL,
            run INTEGER NOT NULL DEFAULT 0, seq INTEGER NOT NULL DEFAULT 0, pruned INTEGER NOT NULL DEFAULT 0,
            summarized INTEGER NOT NULL DEFAULT 0, untrusted INTEGER NOT NULL DEFAULT 0,
            body TEXT NOT NULL DEFAULT '', PRIMARY KEY (conversation, number))""",
        "CREATE INDEX turns_of_run ON turns (id)",
        "CREATE TABLE summaries (key TEXT PRIMARY KEY, id TEXT NOT NULL)",
        "ALTER TABLE submissions ADD COLUMN owner TEXT",
        "CREATE INDEX submissions_of_owner ON submissions (team, owner, run)",
    ),
    (
        # `tool_library.py` says what this holds. `run` and `failed_in` are the ids of runs.
        """CREATE TABLE tools (
            team TEXT NOT NULL, owner TEXT NOT NULL, name TEXT NOT NULL, version INTEGER NOT NULL,
            digest TEXT NOT NULL, description TEXT NOT NULL, signature TEXT NOT NULL, code TEXT NOT NULL,
            tests TEXT NOT NULL, calls TEXT NOT NULL, status TEXT NOT NULL, untrusted INTEGER NOT NULL,
            run TEXT NOT NULL, run_number INTEGER NOT NULL, at REAL NOT NULL, approved_by TEXT,
            uses INTEGER NOT NULL DEFAULT 0, failures INTEGER NOT NULL DEFAULT 0, failed_in TEXT,
            PRIMARY KEY (team, owner, name, version))""",
        # The answer that a local run has written so far, kept only while a viewer asks for it. See `drafts.py`.
        """CREATE TABLE drafts (
            run INTEGER PRIMARY KEY, wanted REAL NOT NULL, call INTEGER NOT NULL DEFAULT 0,
            body TEXT NOT NULL DEFAULT '')""",
        # The run's `seq` when a person dismissed it from the viewer's inbox.
        "ALTER TABLE runs ADD COLUMN dismissed INTEGER NOT NULL DEFAULT 0",
    ),
)
"""Entry N takes a store from format N to N + 1. A released entry never changes."""
FORMAT = len(MIGRATIONS)


def too_new(store: object, found: int) -> StoreError:
    return StoreError(f"{store} has format {found}, and this version reads up to {FORMAT}. Upgrade chargehand.")
