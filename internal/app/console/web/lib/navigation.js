// How a page asks for another, or for itself again.

export const refresh = () => dispatchEvent(new Event("refresh"));

export const go = (hash) => (location.hash === hash ? refresh() : location.assign(hash));
