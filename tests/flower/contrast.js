// Lists the page's visible texts whose contrast is below WCAG's 4.5 to 1, and counts those that it looked at.
() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });

  // Paints the colours over one another, and returns the relative luminance of the result.
  function paint(layers) {
    for (const [colour, alpha = 1] of [["white"], ...layers]) {
      Object.assign(canvas, { fillStyle: colour, globalAlpha: alpha }).fillRect(0, 0, 1, 1);
    }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  }

  function remembered(compute, keyOf = (given) => given) {
    const known = new Map();
    return (given) => known.get(keyOf(given)) ?? known.set(keyOf(given), compute(given)).get(keyOf(given));
  }

  const luminance = remembered(paint, String);
  const stylesDownTo = remembered((element) => {
    if (!element) return [];
    const { backgroundColor, opacity } = getComputedStyle(element);
    return [...stylesDownTo(element.parentElement), { backgroundColor, opacity }];
  });
  const faults = new Set();
  let count = 0;
  for (const element of document.querySelectorAll("#tempus *")) {
    const hasText = [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
    const isHint = Boolean(element.placeholder) && !element.value;
    if (!(hasText || isHint || element.matches("input:not([type=checkbox]), select, textarea"))) continue;
    if (!element.checkVisibility() || element.closest(":disabled, .visually-hidden")) continue;
    const styles = stylesDownTo(element);
    const own = getComputedStyle(element, isHint ? "::placeholder" : null);
    const opacity = [...styles, ...(isHint ? [own] : [])].reduce((product, style) => product * style.opacity, 1);
    const behind = styles.map((style) => [style.backgroundColor]);
    const colour = element instanceof SVGElement ? own.fill : own.color;
    const [dark, light] = [luminance(behind), luminance([...behind, [colour, opacity]])].sort((a, b) => a - b);
    const ratio = (light + 0.05) / (dark + 0.05);
    count += 1;
    if (ratio < 4.5) faults.add(`${element.localName}.${element.getAttribute("class") ?? ""} ${colour}: ${ratio.toFixed(2)}`);
  }
  return { faults: [...faults], count };
}
