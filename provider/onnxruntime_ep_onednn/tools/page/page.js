const search = document.getElementById("search");
const chips = [...document.querySelectorAll(".chip")];

function find(text) {
  const wanted = text.trim().toLowerCase();
  const found = chips.filter((chip) =>
    chip.classList.toggle("found", wanted !== "" && chip.title.toLowerCase().includes(wanted)),
  );
  document.body.classList.toggle("searching", wanted !== "");
  document.getElementById("found").textContent = wanted && `${found.length} found`;
  for (const chip of found) chip.closest("details").open = true;
  found[0]?.scrollIntoView({ block: "nearest" });
}

search.addEventListener("input", () => find(search.value));

document.addEventListener("click", ({ target }) => {
  if (target.matches(".chip")) document.getElementById("details").textContent = target.title;
  if (target.matches(".reason")) find((search.value = `reason: ${target.textContent}`));
  // A search may have hidden the block that the link leads to.
  if (target.closest("nav a")) find((search.value = ""));
});
