"""The JavaScript that runs in pages to find what the accessibility tree leaves out. Nothing here guards anything."""

WATCH = """(() => {
    const seen = window[Symbol.for('chargehand')] = {listening: new WeakSet(), due: 0, marks: [], skew: 0, requests: 0}
    seen.timers = new Map()
    seen.invalid = new Set()
    const listen = EventTarget.prototype.addEventListener, delay = window.setTimeout
    const kinds = /^(click|dblclick|mousedown|mouseup|mouseover|mouseenter|pointerdown|dragstart|drop)$/
    EventTarget.prototype.addEventListener = function (kind, ...rest) {
        if (this instanceof Element && kinds.test(kind)) seen.listening.add(this)
        return listen.call(this, kind, ...rest)
    }
    listen.call(window, 'invalid', event => seen.invalid.add(event.target), true)
    const {fetch} = window, {send} = XMLHttpRequest.prototype, answered = () => seen.requests--
    window.fetch = (...given) => { seen.requests++; return fetch(...given).finally(answered) }
    XMLHttpRequest.prototype.send = function (...given) {
        send.apply(this, given)
        if (this.readyState === this.DONE) return
        seen.requests++
        listen.call(this, 'loadend', answered, {once: true})
    }
    seen.sleep = time => new Promise(done => delay(done, time))
    const now = Date.now, clear = window.clearTimeout
    Date.now = () => now() + seen.skew
    const watched = (start, repeats) => (work, time, ...rest) => {
        time = Number(time) || 0
        if (!repeats && time <= 1000) seen.due = Math.max(seen.due, performance.now() + time)
        if (time > 300000) return start(work, time, ...rest)
        seen.delayed ||= !repeats && time > 1000
        const timer = {repeats, due: performance.now() + time, run: () => {
            repeats ? timer.due = performance.now() + time : window.clearTimeout(id)
            typeof work === 'function' ? work.apply(window, rest) : (0, eval)(work)
        }}
        const id = start(timer.run, time)
        seen.timers.set(id, timer)
        return id
    }
    window.setTimeout = watched(delay, false)
    window.setInterval = watched(window.setInterval, true)
    window.clearTimeout = window.clearInterval = id => { seen.timers.delete(Number(id)); clear(id) }
})()"""
"""Runs before a page's own scripts. It notes timers, requests, invalid fields and listeners for the pointer."""

REQUESTS = "window[Symbol.for('chargehand')]?.requests ?? 0"
"""How many requests of the page's scripts have had no answer."""

INVALID = """() => {
    const invalid = window[Symbol.for('chargehand')]?.invalid ?? new Set(), fields = [...invalid]
    invalid.clear()
    // A script may check fields at any time. Only when a submit is stopped does the first one get the focus.
    return fields.some(e => e.matches(':focus')) ? fields.slice(0, 5).map(e => {
        const name = e.ariaLabel || e.labels?.[0]?.innerText.split('\\n')[0].trim() || e.placeholder || e.name
        return `"${name}": ${e.validationMessage} ${e.title}`.trim()
    }).join(' ') : ''
}"""
"""Why Chromium has refused to submit a form since the last time. It says so in a bubble, which is not in the page."""

SETTLE = """async () => {
    const seen = window[Symbol.for('chargehand')]
    if (!seen) return
    await Promise.race([new Promise(requestAnimationFrame), seen.sleep(100)])
    await seen.sleep(Math.max(0, seen.due - performance.now()))
    const delayed = seen.delayed
    seen.delayed = false
    return delayed
}"""
"""Waits for the next frame and the short timers. Returns whether a longer one has been set since the last time."""

RUN_TIMERS = """async hurry => {
    const seen = window[Symbol.for('chargehand')]
    if (!seen) return
    if (hurry) document.activeElement?.blur?.()
    // A debounced function may set a second timer for the rest of its time.
    for (const first of [true, false]) {
        const timers = [...seen.timers].filter(([, timer]) => first || !timer.repeats)
        const left = timer => timer.due - performance.now(), late = timers.filter(([, timer]) => left(timer) > 3000)
        await seen.sleep(Math.max(0, ...timers.map(([, timer]) => left(timer) + 20).filter(time => time <= 3020)))
        const skew = seen.skew
        for (const [id, timer] of hurry ? late.sort((a, b) => a[1].due - b[1].due) : []) {
            if (!seen.timers.has(id)) continue
            seen.skew = Math.max(seen.skew, skew + Math.ceil(left(timer)))
            try { timer.run() } catch {}
        }
    }
}"""
"""Waits for the timers of the next 3 seconds. With `hurry`, it leaves the focused field, and runs later ones early."""

MARK = """() => {
    const seen = window[Symbol.for('chargehand')]
    if (!seen || !document.body) return false
    const CONTROLS = 'a[href], button, input, select, textarea, summary, [role=button], [role=link], [role=tab], ' +
        '[role=option], [role^=menuitem], [role=checkbox], [role=radio], [role=switch], [role=slider], [role=textbox]'
    const set = (e, name, value) => { seen.marks.push([e, name, e.getAttribute(name)]); e.setAttribute(name, value) }
    const isPicture = (e, style) => e.matches('img, svg') || /url/.test(style.backgroundImage + style.content +
        style.maskImage) || getComputedStyle(e, '::before').content !== 'none'
    const nameOf = e => {
        const inner = e.querySelector('[class], img') ?? e, style = getComputedStyle(e)
        const file = (inner.src ?? style.backgroundImage + style.content).match(/([\\w-]+)\\.(png|svg|gif|jpe?g|webp)/)
        const name = e.title || e.id || e.getAttribute('class') || file?.[1] || inner.getAttribute('class') || 'icon'
        return name.split(' ').filter(word => !/^ui-(state|corner)-|focus|hover/.test(word)).join(' ').slice(0, 40)
    }
    const NAMED = '[aria-label], [aria-labelledby], [alt]:not([alt=""])'
    const isNameless = e => !e.textContent.trim() && !e.matches(NAMED) && !e.querySelector(NAMED)
    const isHidden = e => !e.offsetWidth || !e.offsetHeight || getComputedStyle(e).visibility === 'hidden' ||
        getComputedStyle(e).pointerEvents === 'none'
    const changes = []
    let readOnly = false
    // Returns whether there is a control at or below the element.
    const visit = (e, parentCursor) => {
        const style = getComputedStyle(e)
        if (style.display === 'none') return false
        readOnly ||= e.readOnly === true
        if (e.matches(CONTROLS)) {
            if (!e.matches('input, select, textarea') && isNameless(e)) changes.push([e, 'aria-label', nameOf(e)])
            return true
        }
        if (e.isContentEditable && !e.role) return changes.push([e, 'role', 'textbox'])
        if (e.ariaLive && e.ariaLive !== 'off' && !e.role) changes.push([e, 'role', 'status'])
        // A page hides a field that it can't style, and shows its label in its place.
        if (e.matches('label') && /^(file|checkbox|radio)$/.test(e.control?.type) && isHidden(e.control)) {
            if (isNameless(e)) changes.push([e, 'aria-label', e.control.ariaLabel ?? nameOf(e)])
            if (e.control.type === 'file') return changes.push([e, 'role', 'button'])
            return changes.push([e, 'role', e.control.type], [e, 'aria-checked', e.control.checked])
        }
        let holds = false
        for (const child of [...e.children, ...e.shadowRoot?.children ?? []])
            holds = visit(child, e.matches('svg') ? 'pointer' : style.cursor) || holds
        if (holds || e.role || e.matches('body, label, tr, iframe') || e.textContent.trim().length > 200) return holds
        const points = /pointer|move|grab/.test(style.cursor), nameless = isNameless(e)
        const usable = seen.listening.has(e) || e.onclick || e.onmousedown || e.onmouseover || e.ondrop ||
            e.matches('[tabindex="0"], [draggable=true], .ui-draggable-handle, .ui-sortable-handle, .ui-droppable') ||
            points && style.cursor !== parentCursor
        // An icon in a row that can be clicked may do something of its own. One beside a word belongs to that word.
        const stray = points && nameless && isPicture(e, style) && !seen.listening.has(e.parentElement) &&
            !e.parentElement?.textContent.trim()
        if (!usable && !stray) return false
        changes.push([e, 'role', 'button'], ...nameless ? [[e, 'aria-label', nameOf(e)]] : [])
        return true
    }
    visit(document.body, '')
    for (const change of changes) set(...change)
    return readOnly
}"""
"""Gives a role and a name to what can be used but has none, for one snapshot. Returns whether a field is read-only."""

UNMARK = """() => {
    for (const [e, name, value] of window[Symbol.for('chargehand')]?.marks.splice(0).reverse() ?? [])
        value === null ? e.removeAttribute(name) : e.setAttribute(name, value)
}"""
