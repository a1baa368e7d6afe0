// The points of a timeline. Each is the exact state after one event, and lasts until the next.

const NARROW_STEP = 14;

class Series {
  constructor(timeline) {
    this.length = Math.max(1, timeline.clock.length);
    const unfold = (differences) => {
      let value = 0;
      return Float64Array.from({ length: this.length }, (_, index) => (value += differences[index] ?? 0));
    };
    for (const name of ["clock", "time", "reserved", "outside", "steps"]) this[name] = unfold(timeline[name]);
    this.followsGap = unfold(timeline.follows_gap);
    this.lines = timeline.lines.map(unfold);
    this.roles = timeline.roles.map(([, differences]) => unfold(differences));
    this.inUse = this.clock.map((_, index) => sum(this.lines.map((line) => line[index])));
    this.peak = this.inUse.indexOf(highest(this.inUse));
    this.hasGaps = this.followsGap.includes(1);
    // The last point needs some width too.
    this.extent = { clock: timeline.events, time: Math.max(timeline.duration, this.time.at(-1)) * 1.004 + 1 };
  }

  // The last point that begins by `position`, on the axis "clock" or "time"; -1 if none does.
  at(axis, position) {
    let [low, high] = [0, this.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this[axis][middle] <= position) low = middle + 1;
      else high = middle;
    }
    return low - 1;
  }

  // For each column of pixels, the point in it with the most in use, and the most that any point in it
  // had reserved and taken. So a peak is drawn however brief it was. In a gap the point is the last that is
  // known, and before the first it is -1.
  columns(axis, from, to, count) {
    const columns = Array.from({ length: count }, (_, column) => {
      const [start, end] = [column, column + 1].map((edge) => from + ((to - from) * edge) / count);
      const found = { point: -1, reserved: 0, taken: 0, hasStep: false, hasGap: false };
      let first = this.at(axis, start);
      while (first > 0 && this[axis][first - 1] === start) first--;
      for (let index = Math.max(0, first); index < this.length && this[axis][index] < end; index++) {
        const beginsHere = this[axis][index] >= start;
        if (found.point < 0 || this.inUse[index] > this.inUse[found.point]) found.point = index;
        found.reserved = Math.max(found.reserved, this.reserved[index], this.inUse[index]);
        found.taken = Math.max(found.taken, found.reserved, this.reserved[index] + this.outside[index]);
        found.hasStep ||= beginsHere && this.steps[index] > (this.steps[index - 1] ?? 0);
        found.hasGap ||=
          axis === "time" ? this.followsGap[index + 1] > 0 : beginsHere && this.followsGap[index] > 0;
      }
      found.hasGap ||= found.point < 0;
      return found;
    });
    this.levelSteps(columns);
    return columns;
  }

  // A step of a few pixels would be a tooth in a comb, so all of it is drawn at its highest.
  levelSteps(columns) {
    const starts = columns.flatMap((column, index) => (column.hasStep ? [index] : []));
    starts.slice(1).forEach((end, index) => {
      const step = columns.slice(starts[index], end);
      if (step.length > NARROW_STEP || step.some((column) => column.hasGap)) return;
      const { point } = step.reduce((one, other) =>
        this.inUse[other.point] > this.inUse[one.point] ? other : one,
      );
      const [reserved, taken] = ["reserved", "taken"].map((name) =>
        highest(step.map((column) => column[name])),
      );
      step.forEach((column) => Object.assign(column, { point, reserved, taken }));
    });
  }

  // Whether an axis of time would squeeze most events into a sliver, as when most of a run is imports.
  isBursty() {
    const edges = Array.from(
      { length: 51 },
      (_, part) => this.clock[this.at("time", (this.extent.time * part) / 50)] ?? 0,
    );
    const events = edges.slice(1).map((edge, part) => edge - edges[part]);
    return sum(events.sort((one, other) => other - one).slice(0, 10)) > 0.7 * this.extent.clock;
  }
}
