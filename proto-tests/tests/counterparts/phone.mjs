// Chromium, the size of a phone. Each line is a method of Playwright's page and its arguments, and gets the result.

import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const browser = await chromium.launch({ executablePath: process.argv[2], args: ["--disable-background-networking"] });
const page = await browser.newPage({ viewport: { width: 390, height: 780 }, isMobile: true, hasTouch: true, colorScheme: "dark" });
const errors = [];
page.on("pageerror", (error) => errors.push(error.message));
page.setDefaultTimeout(60_000);
for await (const line of createInterface(process.stdin)) {
  const [method, ...rest] = JSON.parse(line);
  const failed = async (error) => void errors.push(`${error.message}\n${await page.innerText("body")}`);
  const result = await page[method](...rest).catch(failed);
  console.log(JSON.stringify({ result: typeof result === "object" ? null : result, errors }));
}
await browser.close();
