/* The ring of src/ring, for Spin: one station, its porter and workers, a poller, and two clients.
 *
 * Each inline is the C function of that name, and a step is mostly one access to shared memory. One
 * client is mortal: it may stop for good before any step, and its job may never end. The other must
 * get the right answers all the same, or Spin finds an invalid end state.
 *
 * Left out: a client's call for the porter after a second's sleep, which would hide a lost wake-up;
 * orders weaker than sequential consistency; how a poller is invited; and timing, so that any spin
 * or yield may end at once.
 * A bell's count is reduced to whether it has moved since each listener read it.
 */

#define BUFFERS 2
#define WORKERS 2
#define FREE_WORKERS 2
#define PORTER WORKERS /* among the listeners */
#define NONE 255

#define MORTAL 1 /* sessions */
#define SURVIVOR 2
#define SERVICE 3

#define HELD 1
#define WISH_SERVE 2
#define WISH_CLEAR 4

/* What is explored. Each scene leaves out what the others cover, or there would be too much. */
#define FIRST_CALLS 0 /* a station without staff */
#define BUSY 1	      /* a staffed one, with a lingering worker and a job that never ends */
#define POLLED 2      /* a poller, which may leave at any moment */
#define REAPED 3      /* the dead client's buffer is freed, and the survivor takes it */
#define AGAIN 4	      /* calls in a row, which meet the hold of the one before */
local byte scene;

/* Faults to plant, to show that the check can fail. */
#define SLEEPS_UNANNOUNCED 1 /* the client reads the answer before it sets sleeping */
#define READS_BELL_LATE 2    /* a worker reads the bell after it has looked for work */
#define RECRUITS_NOBODY 3    /* the last free worker begins a job without recruiting */
#define CLEARS_UNHELD 4	     /* the reaper frees a buffer that a job still has */
local byte fault;

/* The segment. */
byte owner[BUFFERS], payload[BUFFERS], serial[BUFFERS], answered[BUFFERS];
bool sleeping[BUFFERS], queue[BUFFERS], poller_queue[BUFFERS], staffed, poller;

/* The service's own memory. starts counts threads that were started, and have yet to run. */
byte hold[BUFFERS], idle, asleep, starts;

/* The kernel's. */
bool bell_moved[WORKERS + 1], on_bell[WORKERS + 1], on_answered[BUFFERS];
bool dead;

/* Each request has a bit of its own, and is served at most once. */
byte served;
#define ANSWER(request) (request + 128)

#define MAY_DIE if :: skip :: session == MORTAL -> goto died fi

inline bell_add()
{
	d_step { bell_moved[0] = true; bell_moved[1] = true }
}

inline bell_wake()
{
	atomic {
		if
		:: on_bell[0] -> on_bell[0] = false
		:: on_bell[1] -> on_bell[1] = false
		:: else
		fi
	}
}

inline bell_ring()
{
	bell_add();
	bell_wake()
}

/* client.c */

inline flight_offer()
{
	if
	:: !poller
	:: poller ->
		atomic { MAY_DIE; poller_queue[index] = true };
		atomic {
			MAY_DIE;
			if
			:: answered[index] == mine -> goto landing
			:: poller_queue[index] -> poller_queue[index] = false
			:: !poller_queue[index] -> goto taken
			fi
		}
	fi
}

inline flight_hand_over()
{
	atomic { MAY_DIE; queue[index] = true };
	atomic {
		MAY_DIE;
		if
		:: !queue[index] -> goto handed /* it yielded to a lingering worker */
		:: bell_add()
		fi
	};
	atomic { MAY_DIE; bell_wake() };
	if
	:: staffed
	:: !staffed ->
		atomic { MAY_DIE; bell_moved[PORTER] = true };
		atomic { MAY_DIE; on_bell[PORTER] = false }
	fi
}

inline flight_sleep()
{
	if
	:: fault == SLEEPS_UNANNOUNCED ->
		if
		:: answered[index] != mine ->
			atomic { sleeping[index] = true; on_answered[index] = true };
			!on_answered[index]
		:: else
		fi
	:: else -> atomic { MAY_DIE; sleeping[index] = true }
	fi;
	do
	:: atomic {
		MAY_DIE;
		/* The load and the futex's comparison, as the first changes nothing. */
		if
		:: answered[index] == mine -> break
		:: else -> on_answered[index] = true
		fi
	   };
	   if
	   :: !on_answered[index]
	   :: session == MORTAL -> goto died
	   fi
	od;
	sleeping[index] = false
}

proctype client(byte session; byte index; byte calls)
{
	byte mine, asked;

	do
	:: calls == 0 -> break
	:: atomic {
		calls > 0 && owner[index] == 0 -> /* buffer_claim() */
		owner[index] = session;
		asked = (session == MORTAL -> 1 : 1 << calls);
		calls--
	   };
	   /* flight_publish() */
	   atomic { MAY_DIE; payload[index] = asked; serial[index]++; mine = serial[index] };
	   flight_offer();
	   flight_hand_over();
	   goto handed;
taken:	   if
	   :: skip
	   :: poller = false /* poller_dismiss() */
	   fi;
handed:	   if
	   /* From here on it touches only its own buffer. */
	   :: session == MORTAL && scene != REAPED -> goto died
	   :: else -> flight_sleep()
	   fi;
landing:   atomic {
		MAY_DIE;
		assert(payload[index] == ANSWER(asked) && owner[index] == session);
		owner[index] = 0; /* dn_ring_end() */
		mine = 0;
		asked = 0
	   }
	od;
died:	atomic { dead = dead || (session == MORTAL && scene == REAPED); mine = 0; asked = 0 }
}

/* server_crew.c: recruiting */

#define HAS_WORK (queue[0] || queue[1])

inline crew_recruit(alert)
{
	if
	:: atomic { idle == 0 -> idle = 1; starts++ };
	   staffed = true
	:: idle != 0 && alert -> bell_ring()
	:: idle != 0 && !alert
	fi
}

inline worker_engage()
{
	if
	:: atomic { idle == 1 -> idle = 0 };
	   if
	   :: fault == RECRUITS_NOBODY
	   :: else -> crew_recruit(false)
	   fi
	:: atomic { idle > 1 -> idle-- };
	   if
	   :: HAS_WORK ->
		if
		:: asleep -> bell_ring()
		:: else
		fi
	   :: else
	   fi
	fi
}

/* server_buffers.c */

inline buffer_wake()
{
	if
	:: sleeping[index] -> on_answered[index] = false
	:: !sleeping[index]
	fi
}

inline buffer_clear()
{
	answered[index] = serial[index];
	buffer_wake();
	sleeping[index] = false;
	owner[index] = 0
}

inline hold_take(wish)
{
	d_step { got = !hold[index]; hold[index] = (got -> HELD : hold[index] | wish) }
}

inline hold_release()
{
	do
	:: atomic { hold[index] == HELD -> hold[index] = 0; break }
	:: atomic {
		hold[index] != HELD ->
		wishes = (wishes & WISH_SERVE) | hold[index];
		hold[index] = HELD
	   };
	   if
	   :: wishes & WISH_CLEAR -> buffer_clear()
	   :: else
	   fi
	od;
	if
	:: wishes & WISH_SERVE ->
		d_step { wishes = 0; queue[index] = true };
		crew_recruit(true)
	:: else -> wishes = 0
	fi
}

/* For the scenes that are not about holds: the same, with nothing in between. */
inline buffer_serve_at_once()
{
	atomic {
		got = !hold[index] && serial[index] != answered[index];
		if
		:: got && scene == BUSY && payload[index] == 1 -> hold[index] = HELD; goto end_stuck
		:: got && !(scene == BUSY && payload[index] == 1) ->
			payload[index] = ANSWER(payload[index]);
			answered[index] = serial[index]
		:: else
		fi
	}
}

inline buffer_serve_in_steps()
{
	hold_take(WISH_SERVE);
	if
	:: !got
	:: else ->
		atomic {
			if
			:: serial[index] == answered[index] -> got = false
			:: else ->
				number = serial[index];
				copy = payload[index];
				assert(!(served & copy));
				served = served | copy
			fi
		};
		if
		:: got ->
			d_step { payload[index] = ANSWER(copy); answered[index] = number; copy = 0; number = 0 }
		:: else
		fi;
		hold_release()
	fi
}

/* Leaves got true if it served a request. */
inline buffer_serve()
{
	if
	:: scene >= REAPED -> buffer_serve_in_steps()
	:: else -> buffer_serve_at_once()
	fi
}

inline queue_take(first, second)
{
	atomic {
		if
		:: first -> first = false; index = 0
		:: second -> second = false; index = 1
		:: else -> index = NONE
		fi
	}
}

proctype reaper()
{
	byte index = 0, wishes;
	bool got;

	dead;
	if
	:: atomic { owner[index] == MORTAL -> owner[index] = SERVICE };
	   if
	   :: fault == CLEARS_UNHELD -> buffer_clear()
	   :: else ->
		hold_take(WISH_CLEAR);
		if
		:: got -> buffer_clear(); hold_release()
		:: else
		fi
	   fi
	:: owner[index] != MORTAL
	fi
}

/* server_poller.c */

inline poller_run()
{
	do
	:: break
	:: poller && (poller_queue[0] || poller_queue[1]) ->
		queue_take(poller_queue[0], poller_queue[1]);
		if
		:: index == NONE
		:: else ->
			buffer_serve_at_once();
			if
			:: got -> buffer_wake()
			:: else
			fi
		fi;
		d_step { index = NONE; got = false }
	od;
	poller = false
}

/* server_crew.c: the threads */

proctype worker(byte self; bool running)
{
	byte index = NONE, number, copy, wishes;
	bool got;

	if
	:: running -> goto step
	:: !running && scene == POLLED -> poller_run(); idle++; goto step
	:: else
	fi;
end_unborn:
	atomic { starts > 0 -> starts-- };
step:	atomic { bell_moved[self] = false; index = NONE; got = false };
	queue_take(queue[0], queue[1]);
	if
	:: index != NONE -> /* worker_serve() */
		worker_engage();
		buffer_serve();
		idle++;
		if
		:: got -> buffer_wake()
		:: else
		fi
	/* worker_rest(). A worker that parks is as one not yet started. */
	:: atomic { index == NONE && idle > FREE_WORKERS -> idle--; goto end_unborn }
	:: index == NONE && idle <= FREE_WORKERS ->
		asleep++;
		if
		:: HAS_WORK
		:: else ->
			on_bell[self] = !bell_moved[self] || fault == READS_BELL_LATE;
end_asleep:		!on_bell[self]
		fi;
		asleep--
	fi;
	goto step;
end_stuck:
	false
}

inline buffer_repost(i)
{
	if
	:: serial[i] != answered[i] && !hold[i] -> queue[i] = true
	:: else
	fi
}

proctype porter()
{
	bool any;

	do
	:: atomic { bell_moved[PORTER] = false; buffer_repost(0); buffer_repost(1) };
	   /* crew_inspect() */
	   any = idle > 0;
	   d_step { staffed = any; any = false };
	   if
	   :: HAS_WORK -> crew_recruit(true)
	   :: else
	   fi;
	   on_bell[PORTER] = !bell_moved[PORTER];
end_asleep: !on_bell[PORTER]
	od
}

init
{
	atomic {
		c_code {
			now.scene = atoi(getenv("SCENE"));
			now.fault = atoi(getenv("FAULT"));
		};
		staffed = scene != FIRST_CALLS;
		idle = staffed;
		poller = scene == POLLED;
		run worker(0, staffed);
		/* A worker that is left out is one that is started, and never gets a core. */
		if
		:: scene == FIRST_CALLS -> run porter()
		:: scene == REAPED -> run reaper()
		:: else -> run worker(1, false)
		fi;
		if
		:: scene == AGAIN -> run client(SURVIVOR, 0, 3)
		:: else ->
			run client(MORTAL, 0, 1);
			run client(SURVIVOR, (scene == REAPED -> 0 : 1), 1)
		fi
	}
}
